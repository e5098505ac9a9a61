// Puts the server's HTML into the page, and keeps what the user has typed, opened or focused.

export const byId = (id) => document.getElementById(id);

export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

// Makes the children of `target` like those of `source`. Elements pair up by id, and the rest by order.
export function morphChildren(target, source) {
  const wanted = [...source.childNodes];
  const ids = new Set(wanted.map((node) => node.id));
  for (const old of [...target.children]) if (old.id && !ids.has(old.id)) old.remove();
  let old = target.firstChild;
  for (const fresh of wanted) {
    const twin = fresh.id ? [...target.children].find((each) => each.id === fresh.id) : !old?.id && old;
    // Moving an element would take its focus away, so what stands before it and has no id goes instead.
    while (fresh.id && twin && old !== twin && !old.id) {
      old = old.nextSibling;
      old.previousSibling.remove();
    }
    if (twin && twin.nodeName === fresh.nodeName) {
      if (twin === old) old = old.nextSibling;
      else target.insertBefore(twin, old);
      morph(twin, fresh);
    } else {
      target.insertBefore(fresh, old);
    }
  }
  while (old) {
    const next = old.nextSibling;
    old.remove();
    old = next;
  }
}

const USERS_ATTRIBUTES = new Set(["open", "aria-busy"]);

export function morph(target, source) {
  if (target.isEqualNode(source)) return;
  if (target.nodeType !== Node.ELEMENT_NODE) {
    target.nodeValue = source.nodeValue;
    return;
  }
  if (target.matches("[data-keep], .error") && source.matches("[data-keep], .error")) return;
  for (const name of new Set([...target.getAttributeNames(), ...source.getAttributeNames()])) {
    const value = source.getAttribute(name);
    if (USERS_ATTRIBUTES.has(name) || target.getAttribute(name) === value) continue;
    if (value === null) target.removeAttribute(name);
    else target.setAttribute(name, value);
  }
  morphChildren(target, source);
}
