// Ties the page's events to what they do.
import { byId } from "./dom.js";
import { closeComment, openComment, openDialog, submit, whileBusy } from "./forms.js";
import { connect, feeds, updateRegions } from "./live.js";

const TYPING_MS = 120;
let typing;

function showInPlace(address, how) {
  history[how](null, "", address);
  connect();
}

function applyFilters() {
  const address = new URL(location.href);
  for (const [name, value] of [...new FormData(byId("filters")), ["page", ""]]) {
    if (value) address.searchParams.set(name, value);
    else address.searchParams.delete(name);
  }
  showInPlace(address, "replaceState");
}

function moveFocus(selector, step) {
  const all = [...document.querySelectorAll(selector)].filter((each) => each.checkVisibility());
  all[Math.max(all.indexOf(document.activeElement) + step, 0)]?.focus();
}

addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.id !== "filters") submit(event.target, event.submitter);
});

addEventListener("reset", (event) => {
  if (event.target.id !== "comment") return;
  closeComment(event.target);
  updateRegions();
});

addEventListener("input", (event) => {
  if (event.target.form?.id !== "filters") return;
  clearTimeout(typing);
  typing = setTimeout(applyFilters, TYPING_MS);
});

addEventListener("popstate", () => byId("filters") && location.reload());

addEventListener("click", (event) => {
  const target = event.target.closest("a, button, .line:has(.comment) i");
  if (!target) return;
  if (target.dataset.open) openDialog(target.dataset);
  else if ("close" in target.dataset) target.closest("dialog").close();
  else if (target.matches(".comment, i")) openComment(target.closest(".line"));
  else if (target.matches(".earlier")) whileBusy(target, () => feeds.get(target.parentElement.id).showEarlier());
  else if ("inPlace" in target.dataset && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    showInPlace(target.href, "pushState");
    if (target.rel) byId("states").scrollIntoView({ block: "nearest" });
  }
});

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (target.matches("textarea, select, input:not([type=checkbox], [type=radio])")) {
    const sends = key === "Enter" && (event.ctrlKey || event.metaKey) && !target.closest(".question");
    if (sends) target.form.requestSubmit();
    else if (key === "Escape" && target.form.id === "comment") target.form.reset();
    else if (key === "Escape" && !target.closest("dialog")) target.blur();
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  const isInPatch = byId("comment") && target.closest(".file");
  const step = { j: 1, k: -1, ...(isInPatch && { ArrowDown: 1, ArrowUp: -1 }) }[key];
  const control = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
  if (step) moveFocus("[data-row], #patch summary, .comment", step);
  else if (control?.matches("input, textarea")) control.focus();
  else if (control) control.click();
  else return;
  event.preventDefault();
});

if ("live" in document.body.dataset) connect();
