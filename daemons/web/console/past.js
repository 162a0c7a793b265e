// The time slider. While it is in the past, it stands in for the bus: views watch it in the same way.

import { parseJson } from "../odsbus.js";
import { byId, element, setText } from "./dom.js";

const PERIOD_MS = 2000;
const PLAY_MS = 250;
const PATIENCE_MS = 20000;

export class Past {
  at = null; // In Unix seconds; null while the views are live.
  domains = [];
  problem = null;

  #bus;
  #onSwitch;
  #period = null;
  #watches = new Set();
  #isFetching = false;
  #round = null; // The moment that all watches are being brought to.
  #playedAt = null;

  constructor(bus, onSwitch) {
    [this.#bus, this.#onSwitch] = [bus, onSwitch];
    byId("slider").oninput = ({ target }) => this.#goTo(target.valueAsNumber);
    byId("moment").onchange = ({ target }) => {
      target.blur();
      this.#goTo(Date.parse(target.value.trim().replace(" ", "T").replace(/Z?$/, "Z")) / 1000);
    };
    byId("earlier").onclick = () => this.#goTo((this.at ?? this.#period.until) - 10);
    byId("later").onclick = () => this.#goTo(this.at + 10);
    byId("play").onclick = () => this.#play(this.#playedAt === null);
    byId("now").onclick = () => this.#goTo(null);
    byId("span").onchange = () => this.#paint();
    setInterval(() => this.#advance(), PLAY_MS);
    this.#askPeriod();
  }

  get isAvailable() {
    return Boolean(this.#period);
  }

  // For the views.
  get source() {
    const past = this;
    return {
      get problem() {
        return past.at === null ? past.#bus.problem : past.problem;
      },
      domain: (name) =>
        this.at === null
          ? this.#bus.domain(name)
          : { watch: (tags, callback) => this.#watch(name, tags, callback) },
    };
  }

  #watch(domain, tags, callback) {
    const watch = { domain, tags, callback, objects: new Map(), synced: false, missing: [], at: null };
    watch.close = () => this.#watches.delete(watch);
    this.#watches.add(watch);
    this.#fetch();
    return watch;
  }

  async #askPeriod() {
    try {
      const period = await ask("period");
      if (!period) return; // The gateway has no store.
      [this.#period, this.domains] = [period, period.domains];
      this.#paint();
      this.#onSwitch(false);
    } catch {} // Its recorder may not have begun.
    setTimeout(() => this.#askPeriod(), PERIOD_MS);
  }

  #goTo(at) {
    if (Number.isNaN(at)) return this.#paint();
    const switches = (at === null) !== (this.at === null);
    this.at = at && Math.max(this.#period.since, Math.min(at, this.#period.until));
    if (at === null || this.at >= this.#period.until) this.#playedAt = null;
    this.problem = null;
    if (switches) this.#onSwitch(true);
    this.#paint();
    this.#fetch();
  }

  #play(isOn) {
    this.#playedAt = isOn ? performance.now() : null;
    this.#paint();
  }

  #advance() {
    if (this.#playedAt === null) return this.#fetch(); // After a failure, this tries again.
    const seconds = (performance.now() - this.#playedAt) / 1000;
    this.#playedAt = performance.now();
    this.#goTo(this.at + seconds * byId("speed").value);
  }

  // One request at a time. Each round over the watches is for wherever the slider then is.
  async #fetch() {
    if (this.at === null) this.#round = null;
    if (this.#isFetching || this.at === null) return;
    const behind = () => [...this.#watches].find(({ at }) => at !== this.#round);
    if (this.#round === null || !behind()) this.#round = this.at;
    const [watch, at] = [behind(), this.#round];
    if (!watch) return;
    this.#isFetching = true;
    let state;
    try {
      state = await ask("state", { domain: watch.domain, tags: watch.tags, at });
    } catch (error) {
      state = { objects: [], missing: [], gap: error.message, hasFailed: true };
    }
    this.#isFetching = false;
    if (!state.hasFailed) {
      if (this.#watches.has(watch)) this.#show(watch, state, at);
      return this.#fetch();
    }
    this.#round = null;
    if (this.#watches.has(watch)) for (const one of this.#watches) this.#show(one, state, at);
  }

  #show(watch, { objects, missing, gap, hasFailed }, at) {
    const before = watch.objects;
    const entryOf = ([tag, attributes, stale, details]) => [tag, { ...details, attributes, stale: stale || gap !== null }];
    const after = new Map(objects.map(entryOf));
    // A recording does not say whether a missing host had objects in this domain.
    const synced = gap === null && !missing.length;
    Object.assign(watch, { objects: after, missing, synced, at: hasFailed ? null : at });
    if (watch === [...this.#watches][0]) this.problem = gap;
    for (const tag of before.keys()) if (!after.has(tag)) watch.callback({ kind: "deleted", tag });
    for (const tag of after.keys()) watch.callback({ kind: "created", tag });
    watch.callback({ kind: gap === null ? "synced" : "gap" });
    this.#paint();
  }

  #paint() {
    const { since, until, holes } = this.#period;
    const [slider, isLive] = [byId("slider"), this.at === null];
    const span = Math.min(+byId("span").value, until - since);
    const isInSight = !isLive && this.at >= slider.min && this.at <= slider.max;
    // The scale stays where it is under the hand that moves along it.
    if (!isInSight || slider.span !== byId("span").value) {
      const end = isLive ? until : Math.min(until, Math.max(this.at + span / 2, since + span));
      Object.assign(slider, { min: end - span, max: end, span: byId("span").value });
    }
    slider.value = this.at ?? until;
    if (document.activeElement !== byId("moment")) {
      byId("moment").value = utc(this.at ?? until);
    }
    const share = (time) => Math.max(0, Math.min(100, (100 * (time - slider.min)) / (slider.max - slider.min)));
    const marks = holes.filter(([start, end]) => end > slider.min && start < slider.max);
    byId("holes").replaceChildren(
      ...marks.map(([start, end]) => {
        const mark = Object.assign(element("i", ""), { title: `Not recorded from ${utc(start)}` });
        Object.assign(mark.style, { left: `${share(start)}%`, width: `${share(end) - share(start)}%` });
        return mark;
      }),
    );
    for (const id of ["later", "play", "now"]) byId(id).disabled = isLive;
    setText(byId("play"), this.#playedAt === null ? "Play" : "Pause");
    // It names the moment that is drawn, which can lag behind the slider.
    const drawn = [...this.#watches][0]?.at;
    setText(byId("past"), `NOT LIVE: ${drawn ? `as it was at ${utc(drawn)} UTC` : "looking into the store"}`);
  }
}

function utc(seconds) {
  return new Date(seconds * 1000).toISOString().slice(0, 19).replace("T", " ");
}

async function ask(what, terms = {}) {
  const address = new URL(`${what}?${new URLSearchParams(terms)}`, import.meta.url);
  const answer = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!answer.ok) throw new Error(await answer.text());
  return parseJson(await answer.text());
}
