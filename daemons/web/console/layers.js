// The monitor's rules as layers of the map: a list of them, a table of one's alerts, and their marks.

import { byId, element, figure, setText, valueText, watchOf } from "./dom.js";
import { project } from "./viewport.js";

const INKS = ["#6cb8ff", "#c9a7ff", "#b5e853", "#ff9ed2", "#4fd8e8", "#f0f0f0"];
const URGENT = /encounter|critical|altitude|separation|incursion|emergency/;
const STALE_INK = "#ffc857";
const MAX_ROWS = 200;
const OWN = ["rule", "aircraft", "start", "stale"];

export class Layers {
  #watches = [];
  #byRule = new Map(); // To the tags of its alerts.
  #off = new Set(["phase"]); // It would mark every aircraft.
  #chosen = null;
  #entries = new Map();
  #hasNews = true;
  #onNews;
  #onPick;

  constructor(onNews, onPick) {
    [this.#onNews, this.#onPick] = [onNews, onPick];
  }

  show(domain) {
    const take = (event) => this.#take(event);
    const patterns = ["ALERT.>", "RULE.*", "MONITOR"];
    this.#watches = patterns.map((tags) => watchOf(domain, tags, take, { maxRate: 1 }));
  }

  hide() {
    for (const watch of this.#watches.splice(0)) watch.close();
    this.#byRule.clear();
    this.#hasNews = true;
  }

  // `tracks` is by tag, each with its place on the canvas.
  draw(pen, view, tracks) {
    const [alerts] = this.#watches;
    if (this.#hasNews) this.#list(tracks);
    this.#hasNews = false;
    let radius = 6;
    pen.save();
    pen.lineWidth = 2;
    for (const [rule, tags] of this.#byRule) {
      if (this.#off.has(rule) || !tags.size) continue;
      radius = radius > 14 ? 9 : radius + 3;
      for (const tag of tags) {
        const state = alerts.objects.get(tag);
        const doubtful = state.stale;
        pen.strokeStyle = doubtful ? STALE_INK : inkOf(rule);
        pen.setLineDash(doubtful ? [3, 3] : []);
        const places = placesOf(state.attributes, tracks).map(({ x, y }) => [view.left(x), view.top(y)]);
        pen.beginPath();
        for (const [left, top] of places) pen.lineTo(left, top);
        for (const [left, top] of places) {
          pen.moveTo(left + radius, top);
          pen.arc(left, top, radius, 0, 2 * Math.PI);
        }
        pen.stroke();
      }
    }
    pen.restore();
  }

  #take({ tag }) {
    const [kind, rule] = tag?.split(".") ?? [];
    if (kind === "ALERT") {
      const tags = this.#byRule.get(rule) ?? new Set();
      tags[this.#watches[0].objects.has(tag) ? "add" : "delete"](tag);
      if (tags.size) this.#byRule.set(rule, tags);
      else this.#byRule.delete(rule);
    }
    this.#hasNews = true;
    this.#onNews();
  }

  #list(tracks) {
    const [alerts, rules, whole] = this.#watches;
    const known = [...(rules?.objects.keys() ?? [])].map((tag) => tag.slice("RULE.".length));
    const names = [...new Set([...known, ...this.#byRule.keys()])].sort();
    byId("layers").hidden = !names.length;
    if (String(names) !== String([...this.#entries.keys()])) {
      this.#entries = new Map(names.map((name) => [name, this.#entry(name)]));
      byId("rules").replaceChildren(...this.#entries.values());
    }
    if (!names.length) return void (byId("alerts").hidden = true);
    const monitor = whole.objects.get("MONITOR");
    const isLost = !monitor || monitor.stale || !alerts.isCaughtUp;
    const problems = monitor?.attributes.problems;
    byId("layers").classList.toggle("stale", isLost);
    setText(byId("monitor-cycle"), isLost ? "STALE" : `cycle ${milliseconds(monitor.attributes)}`);
    setText(byId("monitor-problems"), Array.isArray(problems) ? problems.map((one) => valueText(one)).join("\n") : "");
    for (const [name, row] of this.#entries) {
      const attributes = rules.objects.get(`RULE.${name}`)?.attributes ?? {};
      row.ariaSelected = name === this.#chosen;
      const lacksFile = attributes.lacks?.length > 0;
      row.classList.toggle("trouble", Boolean(attributes.error) && !lacksFile);
      const count = attributes.error ? "▲ FAULT" : figure(this.#byRule.get(name)?.size ?? 0);
      setText(row.cells[1], lacksFile ? "no file" : count);
      setText(row.cells[2], milliseconds(attributes));
    }
    this.#tabulate(tracks, isLost);
  }

  #entry(name) {
    const box = Object.assign(element("input", ""), { type: "checkbox", checked: !this.#off.has(name) });
    box.ariaLabel = `Show ${name} on the map`;
    box.style.accentColor = inkOf(name);
    box.onchange = () => {
      this.#off[box.checked ? "delete" : "add"](name);
      this.#onNews();
    };
    const button = element("button", "plain", name);
    button.onclick = () => {
      this.#chosen = this.#chosen === name ? null : name;
      this.#take({});
    };
    return element("tr", "", element("td", "", box, button), element("td", "number"), element("td", "number dim"));
  }

  #tabulate(tracks, isLost) {
    const [[alerts, rules], panel, rule] = [this.#watches, byId("alerts"), this.#chosen];
    panel.hidden = !this.#entries.has(rule);
    if (panel.hidden) return;
    const tags = [...(this.#byRule.get(rule) ?? [])].sort();
    const states = tags.slice(0, MAX_ROWS).map((tag) => alerts.objects.get(tag));
    const columns = Object.keys(states[0]?.attributes ?? {}).filter((name) => !OWN.includes(name)).slice(0, 12);
    const rows = states.map((state, at) => {
      const { attributes } = state;
      const names = aircraftOf(attributes).map((one) => tracks.get(`TRACK.${one}`)?.name ?? one);
      const label = valueText(names.join(" ") || tags[at].split(".").slice(2).join("."), 60);
      const values = columns.map((name) => valueText(attributes[name] ?? "", 60));
      return [label, clockOf(attributes.start), ...values, state.stale ? "STALE" : ""];
    });
    const error = rules.objects.get(`RULE.${rule}`)?.attributes.error;
    // Left alone while nothing changes, it can be clicked and selected.
    const content = JSON.stringify([rule, valueText(error), isLost, alerts.synced, tags, rows]);
    if (panel.content === content) return;
    panel.content = content;
    const lines = rows.map((cells, at) => {
      const flag = element("td", "", element("span", "flag", cells.at(-1)));
      const line = element("tr", cells.at(-1) ? "stale" : "", ...cells.slice(0, -1).map((one) => element("td", "", one)), flag);
      line.onclick = () => {
        const attributes = alerts.objects.get(tags[at])?.attributes ?? {};
        this.#onPick(placesOf(attributes, tracks)[0]);
      };
      return line;
    });
    const head = element("tr", "", ...["alert", "since", ...columns, ""].map((name) => element("th", "", name)));
    const more = tags.length - rows.length;
    const none = isLost || !alerts.synced ? "Not known" : "No alerts";
    panel.replaceChildren(
      error ? element("p", "empty trouble", valueText(error)) : "",
      rows.length ? element("table", "", element("thead", "", head), element("tbody", "", ...lines)) : "",
      element("p", "empty", more ? `and ${figure(more)} more` : rows.length || error ? "" : none),
    );
  }
}

function inkOf(rule) {
  const sum = [...rule].reduce((total, letter) => total + letter.codePointAt(0), 0);
  return URGENT.test(rule) ? "#ff6b6b" : INKS[sum % INKS.length];
}

function aircraftOf({ aircraft }) {
  return Array.isArray(aircraft) ? aircraft.filter((one) => typeof one === "string") : [];
}

function placesOf(attributes, tracks) {
  const { latitude, longitude } = attributes;
  const places = aircraftOf(attributes).flatMap((one) => tracks.get(`TRACK.${one}`) ?? []);
  const hasOwn = Number.isFinite(latitude) && Number.isFinite(longitude);
  return !places.length && hasOwn ? [project(latitude, longitude)] : places;
}

function milliseconds({ cycle_ms }) {
  return Number.isFinite(cycle_ms) ? `${figure(cycle_ms)} ms` : "–";
}

function clockOf(seconds) {
  return Number.isFinite(seconds) && Math.abs(seconds) < 1e11 ? new Date(seconds * 1000).toISOString().slice(11, 19) : "";
}
