// The page's end of ui/live.py.
import { byId, morphChildren, parse } from "./dom.js";
import { Feed } from "./feed.js";

const RETRY_MS = 300;
const LONGEST_RETRY_MS = 5000;

export const feeds = new Map([...document.querySelectorAll(".feed")].map((each) => [each.id, new Feed(each)]));
const due = new Map(); // HTML by the id of its region
let socket, retry;
let failures = 0;

export function connect() {
  clearTimeout(retry);
  if (socket) {
    socket.onmessage = socket.onclose = null;
    socket.close();
  }
  const address = new URL(document.body.dataset.live || location.href, location.href);
  address.protocol = "ws:";
  address.hash = "";
  socket = new WebSocket(address);
  socket.onopen = (event) => {
    event.target.send(JSON.stringify(Object.fromEntries([...feeds].map(([id, feed]) => [id, feed.place]))));
  };
  socket.onmessage = (event) => receive(JSON.parse(event.data));
  socket.onclose = (event) => {
    if (event.wasClean) failures = 0;
    else if (++failures > 1) showLink("console-down");
    retry = setTimeout(connect, Math.min(RETRY_MS * 2 ** failures, LONGEST_RETRY_MS));
  };
}

function receive(message) {
  if (message.reload || (message.isUp && "retry" in document.body.dataset)) return location.reload();
  if (message.trouble) byId("trouble").firstElementChild.textContent = message.trouble;
  if ("isUp" in message) showLink(message.trouble ? "trouble" : message.isUp ? "live" : "daemon-down");
  for (const [id, html] of Object.entries(message.regions ?? {})) due.set(id, html);
  updateRegions();
  if (message.feed) feeds.get(message.feed).add(message);
}

// A region with an open comment waits, so that the comment stays on the line that it was written for.
export function updateRegions() {
  for (const [id, html] of due) {
    if (byId(id)?.querySelector("#comment:not([hidden])")) continue;
    due.delete(id);
    if (byId(id)) morphChildren(byId(id), parse(html));
  }
}

function showLink(state) {
  if (byId("link").dataset.state === state) return;
  byId("link").dataset.state = state;
  byId("link").className = `state ${state === "live" ? "good" : "bad"}`;
  byId("link").textContent = state === "live" ? "Live" : "Offline";
  for (const id of ["daemon-down", "console-down", "trouble"]) byId(id).hidden = id !== state;
}
