// The build page's log. The page holds only windows of lines, with a gap element for each range left out.

import { announce, get, parse, patch, poll } from "./page.js";

const MOST_LINES_IN_FOLD = 2000;
const FOLLOW_KEY = "wheelyard-follow";

const { url, running } = document.querySelector(".log").dataset;
const folds = document.getElementById("folds");
const follow = document.getElementById("follow");

const holds = (element, number) => Number(element.dataset.first) <= number && number <= Number(element.dataset.last);

// While following, the log box must end inside the viewport, because the newest line is at its bottom.
function showEnd() {
  const room = innerHeight - folds.getBoundingClientRect().top - 16;
  if (follow?.checked) folds.style.maxHeight = `clamp(12rem, ${room}px, 78vh)`;
  folds.scrollTop = folds.scrollHeight;
}

async function fetchLines(first, last, around = 0) {
  return parse(await (await get(`${url}/lines?${new URLSearchParams({ first, last, around })}`)).text());
}

async function fill(gap, around) {
  const lines = await fetchLines(gap.dataset.first, gap.dataset.last, around);
  if (gap.isConnected) gap.replaceWith(lines);
}

async function showLine(number) {
  // Before the line is fetched, or an update could replace the gap that it is to fill.
  if (follow) follow.checked = false;
  const gap = [...folds.querySelectorAll(".gap")].find((candidate) => holds(candidate, number));
  if (gap) await fill(gap, number);
  const line = document.getElementById(`L${number}`);
  if (!line) return;
  folds.querySelector(".chosen")?.classList.remove("chosen");
  line.classList.add("chosen");
  line.closest("details").open = true;
  line.scrollIntoView({ block: "nearest" });
  line.firstChild.focus({ preventScroll: true });
}

const chosenLine = (address) => Number(address.hash.match(/^#L(\d+)$/)?.[1] ?? new URLSearchParams(address.search).get("line"));

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href*='line=']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (!link.dataset.around) history.replaceState(null, "", link.href);
  showLine(chosenLine(link));
});
addEventListener("hashchange", () => showLine(chosenLine(location)));

// An earlier attempt's fold loads its lines when it is first opened.
folds.addEventListener(
  "toggle",
  ({ target }) => {
    const gap = target.open && !target.querySelector(".line") && target.querySelector(".gap");
    if (gap) fill(gap);
  },
  true,
);

document.getElementById("unfold").addEventListener("click", ({ target }) => {
  const open = target.textContent === "Expand all";
  for (const fold of folds.querySelectorAll("details")) fold.open = open;
  target.textContent = open ? "Collapse all" : "Expand all";
});

async function updateFold(fresh) {
  const fold = document.getElementById(fresh.id);
  const { first, last, status } = fresh.dataset;
  if (!fold) {
    fresh.lastElementChild.append(await fetchLines(first, last));
    folds.append(fresh);
    return;
  }
  const lines = fold.lastElementChild;
  if (Number(last) < Number(fold.dataset.last) || lines.childElementCount > MOST_LINES_IN_FOLD) {
    const hasShrunk = Number(last) < Number(fold.dataset.last);
    const newest = (follow.checked || hasShrunk) && (await fetchLines(first, last));
    if (newest && (follow.checked || hasShrunk)) lines.replaceChildren(newest);
    // The user is reading earlier lines, so add a gap instead of loading the new ones.
    else if (last !== fold.dataset.last) await appendGap(lines, Number(fold.dataset.last) + 1, last);
  } else if (last !== fold.dataset.last) lines.append(await fetchLines(Number(fold.dataset.last) + 1, last));
  if (status !== fold.dataset.status && follow.checked) fold.open = fresh.open;
  Object.assign(fold.dataset, { last, status });
  patch(fold.firstElementChild, fresh.firstElementChild);
}

async function appendGap(lines, first, last) {
  const earlier = lines.lastElementChild.matches(".gap") ? lines.lastElementChild : null;
  const gap = parse(await (await get(`${url}/lines?first=${earlier?.dataset.first ?? first}&last=${last}&size=0`)).text());
  earlier ? earlier.replaceWith(gap) : lines.append(gap);
}

async function update() {
  const state = await (await get(`${url}/state`)).json();
  const fresh = [...parse(state.folds).children];
  for (const stale of [...folds.children]) if (!fresh.some(({ id }) => id === stale.id)) stale.remove();
  for (const fold of fresh) if (fold.matches("details")) await updateFold(fold);
  patch(document.getElementById("summary"), parse(state.summary));
  if (follow.checked) showEnd();
  else folds.style.maxHeight = "";
  if (state.ended) {
    follow.parentElement.remove();
    folds.style.maxHeight = "";
    announce(`The build ${document.querySelector("h1 .status").textContent}`);
    if (!state.settled) poll(updateSummary, 2000);
  }
  return state.ended;
}

// A verdict or a bundle can come after the build has ended.
async function updateSummary() {
  const state = await (await get(`${url}/state`)).json();
  patch(document.getElementById("summary"), parse(state.summary));
  return state.settled;
}

if (running !== undefined) {
  follow.checked = localStorage.getItem(FOLLOW_KEY) !== "no";
  follow.addEventListener("change", () => {
    localStorage.setItem(FOLLOW_KEY, follow.checked ? "yes" : "no");
    if (follow.checked) showEnd();
  });
  // Scrolling up turns following off. This script scrolls too, so listen for user gestures instead of scroll events.
  for (const gesture of ["wheel", "touchmove", "keyup", "pointerup"]) {
    const check = () => (follow.checked &&= folds.scrollHeight - folds.scrollTop - folds.clientHeight < 40);
    folds.addEventListener(gesture, () => setTimeout(check, 150), { passive: true });
  }
  poll(update, 1000);
} else if (document.querySelector("[data-unsettled]")) poll(updateSummary, 2000);

if (chosenLine(location)) showLine(chosenLine(location));
else showEnd();
