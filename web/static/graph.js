// Highlights the lines of the package that is under the pointer, has the focus, or was chosen.

const page = document.getElementById("wheelhouse");
let chosen, pointed;

const nodeAt = (element) => element?.closest?.("[data-node]")?.dataset.node;

function highlight() {
  const graph = document.getElementById("graph");
  if (!graph) return;
  const shown = pointed ?? chosen;
  const near = new Set([shown]);
  for (const edge of graph.querySelectorAll(".edge")) {
    const ends = [edge.dataset.user, edge.dataset.needed];
    if (edge.classList.toggle("lit", ends.includes(shown))) ends.forEach((end) => near.add(end));
  }
  for (const node of graph.querySelectorAll("[data-node]")) {
    node.classList.toggle("lit", near.has(node.dataset.node));
    node.querySelector("button").ariaPressed = node.dataset.node === chosen;
  }
  graph.classList.toggle("narrowed", shown !== undefined);
}

function point(node) {
  if (node === pointed) return;
  pointed = node;
  highlight();
}

function choose(node) {
  [chosen, pointed] = [node, undefined];
  highlight();
}

// A chosen package stays lit while the pointer follows its lines.
page.addEventListener("mouseover", (event) => chosen ?? point(nodeAt(event.target)));
page.addEventListener("focusin", (event) => point(nodeAt(event.target)));
page.addEventListener("focusout", () => point(undefined));
page.addEventListener("keydown", (event) => event.key === "Escape" && choose(undefined));
page.addEventListener("click", (event) => {
  if (!event.target.closest("#graph") || event.target.closest("a")) return;
  choose(nodeAt(event.target) === chosen ? undefined : nodeAt(event.target));
});
page.addEventListener("patched", highlight);
