// Every page works without this. It adds live regions, copy buttons, and forms that change part of a page.

import { announce, get, parse, patch, poll, sleep } from "./page.js";

const fetchPage = async (url) => parse(await (await get(url)).text());

const live = document.querySelector("[data-live]");

// Returns true once the region will not change again.
async function refresh() {
  const fresh = (await fetchPage(location.href)).getElementById(live.id);
  patch(live, fresh);
  live.dispatchEvent(new Event("patched"));
  return !fresh.hasAttribute("data-live");
}

if (live) poll(refresh, 2000);

async function copy(button) {
  const code = button.previousElementSibling;
  // The clipboard API exists only on https and localhost, so plain http needs the fallback.
  try {
    await navigator.clipboard.writeText(code.textContent);
  } catch {
    getSelection().selectAllChildren(code);
    document.execCommand("copy");
  }
  button.textContent = "Copied";
  announce("Copied");
  await sleep(1500);
  button.textContent = "Copy";
}

function selectLine(link) {
  const editor = document.querySelector(link.hash);
  const lines = editor.value.split("\n").slice(0, Number(link.dataset.line));
  const end = lines.join("\n").length;
  editor.focus();
  editor.setSelectionRange(end - lines.at(-1).length, end);
}

document.addEventListener("click", (event) => {
  if (event.target.matches("[data-copy]")) copy(event.target);
  if (event.target.matches("[data-line]")) {
    event.preventDefault();
    selectLine(event.target);
  }
});

for (const form of document.querySelectorAll("form[data-swap]")) {
  let latest;
  const swap = async (event) => {
    event.preventDefault();
    // Enter fires both events, for one URL. Only the last answer may count, or it would undo what the user did next.
    latest = event;
    const url = `${new URL(form.action).pathname}?${new URLSearchParams(new FormData(form))}`;
    // Disable the old part until the response arrives, since it belongs to the previous choice.
    document.getElementById(form.dataset.swap).inert = true;
    try {
      const fresh = (await fetchPage(url)).getElementById(form.dataset.swap);
      if (event !== latest) return;
      document.getElementById(form.dataset.swap).replaceWith(fresh);
      history.replaceState(null, "", url);
    } catch {
      form.submit();
    }
  };
  form.addEventListener("submit", swap);
  form.addEventListener("change", swap);
}
