// Sends a form to ui/actions.py, and shows the answer.
import { byId } from "./dom.js";

const TOAST_MS = 6000;

// Marks `element` as busy meanwhile, and does nothing if it already is.
export async function whileBusy(element, work) {
  if (element.ariaBusy) return;
  element.ariaBusy = "true";
  try {
    await work();
  } catch (error) {
    const message = error instanceof TypeError ? "The console does not answer." : error.message;
    const place = element.isConnected && element.querySelector(".error");
    if (place) place.replaceChildren(...withCode(message));
    else toast(message, "bad");
  } finally {
    element.ariaBusy = null;
  }
}

export const submit = (form, button) =>
  whileBusy(form, async () => {
    form.querySelector(".error")?.replaceChildren();
    const response = await fetch(form.action, { method: "POST", body: JSON.stringify(fieldsOf(form, button)) });
    const isJson = response.headers.get("Content-Type").includes("json");
    const answer = isJson ? await response.json() : { error: await response.text() };
    if (answer.objection) form.querySelector(".objection").hidden = false;
    if (answer.error ?? answer.objection) throw new Error(answer.error ?? answer.objection);
    form.closest("dialog")?.close();
    if (answer.go) location.assign(answer.go);
    if (!answer.go || form.id) form.reset();
    if (answer.say) toast(answer.say, "good");
    for (const warning of answer.warnings ?? []) toast(warning, "warn");
  });

function fieldsOf(form, button) {
  const fields = button?.name ? { [button.name]: button.value } : {};
  for (const field of form.elements) {
    if (!field.name || field.type === "submit" || (field.type === "radio" && !field.checked)) continue;
    if ("many" in field.dataset) (fields[field.name] ??= []).push(...(field.checked ? [field.value] : []));
    else fields[field.name] = field.type === "checkbox" ? field.checked : field.value;
  }
  return fields;
}

const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

// Messages have their commands between backticks.
const withCode = (text) => text.split(/`([^`\n]+)`/).map((part, n) => (n % 2 ? make("code", { textContent: part }) : part));

// Good news goes by itself; the rest stays until it is dismissed.
function toast(text, tone) {
  const element = make("button", { className: `toast ${tone}`, title: "Dismiss" });
  element.appendChild(make("span", { className: "sentence" })).append(...withCode(text));
  element.onclick = () => element.remove();
  byId("toasts").append(element);
  if (tone === "good") setTimeout(() => element.remove(), TOAST_MS);
}

export function openDialog({ open, session = "", turn = "" }) {
  const dialog = byId(open);
  const form = dialog.querySelector("form");
  form?.querySelector(".error").replaceChildren();
  if (form?.elements.turn) [form.elements.session.value, form.elements.turn.value] = [session, turn];
  if (form?.elements.force) [form.elements.force.checked, form.querySelector(".objection").hidden] = [false, true];
  dialog.showModal();
}

export function openComment(line) {
  const form = byId("comment");
  const [before, after] = [...line.querySelectorAll("i")].map((number) => number.textContent);
  const path = line.closest(".file").querySelector(".path").textContent;
  const where = after ? `line ${after}` : `removed line ${before}`;
  form.elements.about.value = `On ${path}, ${where}:\n> ${line.querySelector("code").textContent}`;
  line.after(form);
  form.hidden = false;
  form.elements.text.focus();
}

export function closeComment(form) {
  form.hidden = true;
  form.previousElementSibling.querySelector(".comment").focus();
  byId("patch").append(form);
}
