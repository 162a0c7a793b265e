// A domain's objects, as a tree of their tags. Only the rows in sight exist as elements.

import { alarmOf, byId, counted, element, figure } from "./dom.js";
import { setText, showObject, valueText, watchOf } from "./dom.js";

const ROW_PX = 28;
const REFRESH_MS = 100;
const OPEN_UP_TO = 30; // A branch with more objects starts closed.
const SUMMARY_CHARACTERS = 300;

const compare = new Intl.Collator("en", { numeric: true }).compare;

export class TreeView {
  #bus;
  #onChange;
  #watch = null;
  #rows = [];
  #pool = [];
  #opened = new Map(); // By tag: what the user has chosen.
  #texts = new WeakMap(); // By an object's state: what a search looks through.
  #selected = null;
  #isOutdated = false;
  #timer = null;
  #pauseMs = REFRESH_MS;

  constructor(bus, onChange) {
    [this.#bus, this.#onChange] = [bus, onChange];
    byId("object-search").oninput = () => {
      this.#opened.clear();
      byId("tree").scrollTop = 0;
      this.#refresh(true);
    };
    byId("tree").onscroll = () => this.#paint();
    byId("tree").onkeydown = (event) => this.#handleKey(event);
    new ResizeObserver(() => this.#paint()).observe(byId("tree"));
  }

  show(domain, keepsChoice) {
    if (!keepsChoice) this.#selected = null;
    if (domain) {
      const take = (event) => this.#take(event);
      this.#watch = watchOf(this.#bus.domain(domain), ">", take, { maxRate: 2 });
    }
    this.#refresh(true);
  }

  hide() {
    this.#watch?.close();
    this.#watch = null;
  }

  alarm() {
    return this.#watch ? alarmOf(this.#bus, this.#watch) : "NO DOMAIN: none is known to have objects";
  }

  #take({ kind }) {
    if (kind === "gap" || kind === "synced") this.#onChange();
    this.#isOutdated ||= kind !== "changed" || byId("object-search").value !== "";
    this.#timer ??= setTimeout(() => this.#refresh(this.#isOutdated), this.#pauseMs);
  }

  #refresh(anew) {
    const start = performance.now();
    clearTimeout(this.#timer);
    [this.#timer, this.#isOutdated] = [null, false];
    if (anew) this.#layOut();
    this.#paint();
    // However large the domain, most of the time is left for taking its events.
    this.#pauseMs = Math.max(REFRESH_MS, 4 * (performance.now() - start));
  }

  #layOut() {
    const words = byId("object-search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const objects = this.#watch?.objects ?? new Map();
    const root = newNode(null, "");
    for (const [tag, state] of objects) {
      if (!words.every((word) => this.#textOf(tag, state).includes(word))) continue;
      const doubtful = state.stale;
      let node = root;
      for (const token of tag.split(".")) {
        node.count += 1;
        node.stale += doubtful;
        node.children ??= new Map();
        if (!node.children.has(token)) node.children.set(token, newNode(node, token));
        node = node.children.get(token);
      }
    }
    this.#rows = [];
    this.#list(root, words.length > 0);
    byId("rows").style.height = `${this.#rows.length * ROW_PX}px`;
    const share = words.length ? `${figure(root.count)} of ` : "";
    const stale = root.stale ? `, ${figure(root.stale)} stale` : "";
    setText(byId("object-count"), `${share}${counted(objects.size, "object")}${stale}`);
  }

  #list(parent, isSearch) {
    for (const token of [...(parent.children?.keys() ?? [])].sort(compare)) {
      const node = parent.children.get(token);
      node.isOpen = this.#opened.get(node.tag) ?? (isSearch || node.count <= OPEN_UP_TO);
      this.#rows.push(node);
      if (node.children && node.isOpen) this.#list(node, isSearch);
    }
  }

  #textOf(tag, state) {
    if (!this.#texts.has(state)) {
      const pairs = Object.entries(state.attributes).map(([name, one]) => `${name}=${valueText(one)}`);
      this.#texts.set(state, `${tag} ${pairs.join(" ")}`.toLowerCase());
    }
    return this.#texts.get(state);
  }

  #paint() {
    if (!this.#watch) [this.#rows, this.#selected] = [[], null]; // Hiding the tree resizes it.
    const tree = byId("tree");
    const first = Math.floor(tree.scrollTop / ROW_PX);
    while (this.#pool.length < tree.clientHeight / ROW_PX + 1) this.#pool.push(this.#newRow());
    this.#pool.forEach((row, place) => this.#paintRow(row, first + place));
    const isBranch = this.#rows.some(({ tag, children }) => children && tag === this.#selected);
    if (this.#watch?.objects.has(this.#selected) || (this.#selected && !isBranch)) {
      showObject(byId("object"), this.#watch, this.#selected);
    } else {
      Object.assign(byId("object"), { shown: null, className: "card detail" });
      byId("object").replaceChildren(element("h2", "dim", "Choose an object"));
    }
  }

  #newRow() {
    const parts = ["arrow", "name", "flag", "summary"].map((name) => element("span", name));
    const row = Object.assign(element("div", "row", ...parts), { role: "treeitem" });
    row.id = `row-${this.#pool.length}`;
    row.onclick = () => this.#choose(row.node, !row.node.isOpen);
    return byId("rows").appendChild(row);
  }

  #paintRow(row, index) {
    const node = (row.node = this.#rows[index]);
    row.hidden = !node || !this.#watch;
    if (row.hidden) return;
    const state = this.#watch.objects.get(node.tag);
    const doubtful = Boolean(state?.stale);
    const [arrow, name, flag, summary] = row.children;
    Object.assign(row.style, { top: `${index * ROW_PX}px`, paddingLeft: `${node.depth * 20 - 8}px` });
    row.classList.toggle("stale", doubtful);
    row.ariaLevel = node.depth;
    row.ariaExpanded = node.children ? node.isOpen : null;
    row.ariaSelected = node.tag === this.#selected;
    if (node.tag === this.#selected) byId("tree").setAttribute("aria-activedescendant", row.id);
    setText(arrow, !node.children ? "" : node.isOpen ? "▾" : "▸");
    setText(name, node.token);
    setText(flag, doubtful ? "STALE" : node.stale ? `${figure(node.stale)} STALE` : "");
    const attributes = state && valueText(state.attributes, SUMMARY_CHARACTERS).slice(1, -1);
    setText(summary, attributes ?? counted(node.count, "object"));
  }

  #choose(node, open) {
    this.#selected = node.tag;
    if (node.children) this.#opened.set(node.tag, open);
    this.#refresh(Boolean(node.children));
  }

  #handleKey(event) {
    const at = this.#rows.findIndex(({ tag }) => tag === this.#selected);
    const step = { ArrowDown: 1, ArrowUp: -1, ArrowLeft: 0, ArrowRight: 0 }[event.key];
    const node = this.#rows[at + step];
    if (!node) return;
    event.preventDefault();
    const tree = byId("tree");
    const top = (at + step) * ROW_PX;
    tree.scrollTop = Math.min(top, Math.max(tree.scrollTop, top + ROW_PX - tree.clientHeight));
    this.#choose(node, step ? node.isOpen : event.key === "ArrowRight");
  }
}

// `count` and `stale` are of the objects below it.
function newNode(parent, token) {
  const tag = parent?.depth ? `${parent.tag}.${token}` : token;
  return { tag, token, depth: parent ? parent.depth + 1 : 0, children: null, count: 0, stale: 0 };
}
