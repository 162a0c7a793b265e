// The traffic map: a domain's TRACK. objects.

import { alarmOf, byId, figure, setText, showObject, watchOf } from "./dom.js";
import { drawGround, loadOutlines } from "./ground.js";
import { Layers } from "./layers.js";
import { drawSky } from "./sky.js";
import { project, Viewport } from "./viewport.js";

const TRAIL_S = 120;
const TRAIL_STEP_S = 5; // Of the reports' own time, so a replay at any speed has the same trails.
const NEWS_MS = 100; // Reports are drawn this often at most. Moving the map is drawn at once.
const PICK_PX = 20;

export class MapView {
  #bus;
  #onChange;
  #watch = null;
  #tracks = new Map(); // By tag: those that have a position.
  #chosen = null;
  #outlines = null;
  #isFitted = false;
  #hasMoved = true;
  #frame = null;
  #timer = null;
  #view;
  #layers = new Layers(
    () => this.#drawNews(),
    (place) => this.#goTo(place),
  );

  constructor(bus, onChange) {
    [this.#bus, this.#onChange] = [bus, onChange];
    const moved = () => this.#drawAll();
    this.#view = new Viewport(byId("sky"), moved, (x, y) => this.#pick(x, y));
    new ResizeObserver(moved).observe(byId("map"));
    byId("fit").onclick = () => this.#fit();
    byId("labels").onchange = byId("trails").onchange = () => this.#drawSoon();
    byId("track-search").oninput = ({ target }) => this.#find(target.value.trim().toLowerCase());
  }

  show(domain, keepsChoice) {
    if (!keepsChoice) [this.#chosen, this.#isFitted] = [null, false];
    if (domain) {
      const take = (event) => this.#take(event);
      this.#watch = watchOf(this.#bus.domain(domain), "TRACK.>", take, { maxRate: 2 });
      this.#layers.show(this.#bus.domain(domain));
    }
    this.#drawSoon();
    if (this.#outlines) return;
    this.#outlines = [];
    loadOutlines()
      .then((outlines) => (this.#outlines = outlines))
      .catch(() => (this.#outlines = null))
      .finally(() => this.#drawAll());
  }

  hide() {
    this.#watch?.close();
    this.#watch = null;
    this.#tracks.clear();
    this.#layers.hide();
  }

  alarm() {
    return this.#watch ? alarmOf(this.#bus, this.#watch) : "NO DOMAIN: none is known to have objects";
  }

  #take({ kind, tag }) {
    if (kind === "gap" || kind === "synced") this.#onChange();
    else this.#follow(tag, this.#watch.objects.get(tag));
    this.#drawNews();
  }

  #drawNews() {
    this.#timer ??= setTimeout(() => {
      this.#timer = null;
      this.#drawSoon();
    }, NEWS_MS);
  }

  #follow(tag, state) {
    const number = (name) => (Number.isFinite(state?.attributes[name]) ? state.attributes[name] : null);
    const [latitude, longitude] = [number("latitude"), number("longitude")];
    if (latitude === null || longitude === null) return void this.#tracks.delete(tag);
    if (!this.#tracks.has(tag)) this.#tracks.set(tag, { tag, trail: [] });
    const track = this.#tracks.get(tag);
    const { callsign, on_ground } = state.attributes;
    const point = { ...project(latitude, longitude), time: number("time") ?? Date.now() / 1000 };
    track.trail = track.trail.filter(({ time }) => time <= point.time && time > point.time - TRAIL_S);
    if (!(point.time - track.trail.at(-1)?.time < TRAIL_STEP_S)) track.trail.push(point);
    const [speed, degrees] = [number("groundspeed_kt"), number("track_deg")];
    const reach = degrees === null ? 0 : Math.max(0, Math.min(speed ?? 0, 1000));
    const level = on_ground === true ? "GND" : levelText(number("altitude_ft"));
    const climb = on_ground === true ? 0 : (number("vertical_rate_fpm") ?? 0);
    Object.assign(track, {
      x: point.x,
      y: point.y,
      state,
      onGround: on_ground === true,
      east: reach * Math.sin((degrees * Math.PI) / 180),
      north: reach * Math.cos((degrees * Math.PI) / 180),
      name: ((typeof callsign === "string" && callsign) || tag.slice("TRACK.".length)).slice(0, 10),
      motion: `${level}${climb > 300 ? "↑" : climb < -300 ? "↓" : " "} ${speed?.toFixed(0) ?? ""}`,
    });
  }

  #fit() {
    if (this.#tracks.size) this.#view.fit([...this.#tracks.values()]);
  }

  #pick(left, top) {
    let nearest = PICK_PX;
    this.#chosen = null;
    for (const track of this.#tracks.values()) {
      const distance = Math.hypot(track.left - left, track.top - top);
      if (distance < nearest) [nearest, this.#chosen] = [distance, track.tag];
    }
    this.#drawSoon();
  }

  #find(text) {
    const matches = ({ name, tag }) =>
      [name, tag.slice("TRACK.".length)].some((one) => one.toLowerCase().startsWith(text));
    this.#goTo(text ? [...this.#tracks.values()].find(matches) : null);
  }

  #goTo(place) {
    this.#chosen = place?.tag ?? null;
    if (place) this.#view.moveTo(place.x, place.y);
    this.#drawSoon();
  }

  #drawAll() {
    this.#hasMoved = true;
    this.#drawSoon();
  }

  #drawSoon() {
    this.#frame ??= requestAnimationFrame(() => {
      try {
        this.#draw();
      } finally {
        this.#frame = null;
      }
    });
  }

  #draw() {
    const [view, watch, { clientWidth, clientHeight }] = [this.#view, this.#watch, byId("map")];
    if (!clientWidth) return;
    [view.width, view.height] = [clientWidth, clientHeight];
    if (!this.#isFitted && watch?.isCaughtUp && this.#tracks.size) {
      this.#isFitted = true;
      this.#fit();
    }
    if (this.#hasMoved) drawGround(penOf("ground", view), view, this.#outlines ?? []);
    this.#hasMoved = false;
    const pen = penOf("sky", view);
    drawSky(pen, view, this.#tracks.values(), {
      labels: byId("labels").checked,
      trails: byId("trails").checked,
      chosen: this.#tracks.get(this.#chosen),
    });
    this.#layers.draw(pen, view, this.#tracks);
    const stale = [...this.#tracks.values()].filter((track) => track.isDoubtful).length;
    const unplaced = (watch?.objects.size ?? 0) - this.#tracks.size;
    const counts = [
      `${figure(this.#tracks.size)} aircraft`,
      stale && `${figure(stale)} STALE`,
      unplaced && `${figure(unplaced)} more without a position`,
    ];
    setText(byId("track-count"), counts.filter(Boolean).join(", "));
    byId("track").hidden = !this.#chosen;
    if (this.#chosen) showObject(byId("track"), watch, this.#chosen);
  }
}

// In hundreds of feet, as on a radar label.
function levelText(feet) {
  return feet === null ? "---" : String(Math.round(feet / 100)).padStart(feet < 0 ? 0 : 3, "0");
}

function penOf(id, { width, height }) {
  const canvas = byId(id);
  const size = [width, height].map((length) => Math.round(length * devicePixelRatio));
  if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
  const pen = canvas.getContext("2d", { alpha: id === "sky" });
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  return pen;
}
