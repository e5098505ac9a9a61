// A conversation: it grows at its end, follows that end unless the reader has scrolled away, and pages backwards.
import { byId, morph, parse } from "./dom.js";

const MOST_ENTRIES = 600;
const AT_END_PIXELS = 40;

export class Feed {
  constructor(element) {
    this.element = element;
    this.place = element.dataset.last;
    this.list = element.querySelector("ol");
    this.earlier = element.querySelector(".earlier");
    this.follows = true;
    this.top = 0;
    element.addEventListener("scroll", () => {
      const isAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < AT_END_PIXELS;
      this.follows = isAtEnd || (this.follows && element.scrollTop >= this.top);
      this.top = element.scrollTop;
    });
    // Opening a tool call must not scroll it out of sight.
    element.addEventListener("click", (event) => {
      if (event.target.closest("summary")) this.follows = element.scrollHeight <= element.clientHeight;
    });
    const resized = new ResizeObserver(() => this.follow());
    resized.observe(element);
    resized.observe(this.list);
  }

  follow() {
    if (!this.follows) return;
    this.element.scrollTop = this.element.scrollHeight;
    this.top = this.element.scrollTop;
  }

  add({ entries, place }) {
    for (const { id, html, more } of entries) {
      const fresh = parse(html).firstElementChild;
      if (!byId(id)) this.list.append(fresh);
      else if (more === undefined) morph(byId(id), fresh);
      if (more !== undefined) byId(id).querySelector(".open-text")?.append(parse(more));
    }
    this.place = place;
    if (this.follows && this.list.childElementCount > MOST_ENTRIES) {
      for (const entry of [...this.list.children].slice(0, -MOST_ENTRIES / 2)) entry.remove();
      this.earlier.dataset.before = this.list.firstElementChild.dataset.place;
      this.follow();
    }
  }

  async showEarlier() {
    const response = await fetch(`${this.earlier.dataset.from}&before=${this.earlier.dataset.before}`);
    if (!response.ok) throw new Error("The earlier part cannot be read just now.");
    const { html, earlier } = await response.json();
    const fromEnd = this.element.scrollHeight - this.element.scrollTop;
    this.follows = false;
    // The page has the later state of a call that lies across the border.
    this.list.prepend(...[...parse(html).children].filter((entry) => !byId(entry.id)));
    this.earlier.dataset.before = earlier ?? "";
    this.element.scrollTop = this.element.scrollHeight - fromEnd;
  }
}
