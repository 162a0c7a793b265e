// A controller's working position. All that it shows comes from its watches, and it never guesses:
// a click only asks the flight's owner for an edit, and the strip moves when the flight has changed.

import { connect } from "../odsbus.js";

const CONTROLLERS = ["planning", "startup", "taxi", "runway", "departure"];
const TITLES = { startup: "Start-up", taxi: "Taxi", runway: "Runway" };
const CLEARANCES = { startup: "Push back", taxi: "Taxi", runway: "Take off" };
const BAYS = ["upcoming", "active", "outgoing"];
const REFUSAL_MS = 8000;

const byId = (id) => document.getElementById(id);
const position = new URLSearchParams(location.search).get("position");
const strips = new Map(); // By tag. An element lasts as long as its flight, so no click is lost.
const asked = new Set(); // The tags with an edit on its way.
const refusals = new Map();
const unconfirmed = [];
let isCaughtUp = false; // The watch has had no gap since its `synced`.
let bus, watch;

function start() {
  document.title = byId("title").textContent = TITLES[position];
  bus = connect({ name: position, onStatus: draw });
  watch = bus.domain("FRA").watch(["FDS.>", "WX.*", "ILS.*"], take);
  draw();
}

// Events come in bursts. Draw once after each, and only then tell the owner that it is shown.
function take(event) {
  if (event.kind === "synced" || event.kind === "gap") isCaughtUp = event.kind === "synced";
  if (unconfirmed.push(event) > 1) return;
  queueMicrotask(() => {
    const events = unconfirmed.splice(0);
    if (draw()) for (const shown of events) shown.confirm();
  });
}

// With the revision, it applies only to the flight as the controller saw it.
async function ask({ tag, revision }, changes) {
  asked.add(tag);
  refusals.delete(tag);
  draw();
  try {
    await bus.domain("FRA").edit(tag, changes, { ifRevision: revision });
  } catch ({ name, message }) {
    const outcome = ["Timeout", "NoDaemon"].includes(name) ? "NO ANSWER" : "NOT DONE";
    refusals.set(tag, `${outcome}: ${name === "Conflict" ? "the flight has just changed" : message}`);
    setTimeout(() => refusals.delete(tag) && draw(), REFUSAL_MS);
  }
  asked.delete(tag);
  draw();
}

// A picture that could not be drawn is an old one, and must not pass for the present.
function draw() {
  try {
    showAlarm(drawBoard());
    document.body.classList.remove("broken");
    return true;
  } catch (error) {
    showAlarm(`DISPLAY FAULT: ${error.message}`);
    document.body.classList.add("broken");
    return false;
  }
}

function drawBoard() {
  const [flights, runways] = [objectsLike(/^FDS\.[^.]+$/), objectsLike(/^FDS\.RWY\./)];
  const timeOf = ({ CTD }) => (CTD instanceof Date ? +CTD : Number.MAX_VALUE);
  flights.sort((one, other) => timeOf(one) - timeOf(other));
  for (const tag of strips.keys()) if (!watch.objects.has(tag)) strips.delete(tag);
  BAYS.forEach((bay, index) => {
    const controller = CONTROLLERS[CONTROLLERS.indexOf(position) + index - 1];
    const wanted = flights.filter((one) => one.controller === controller).map((one) => stripOf(one, bay));
    const there = byId(bay).children;
    const isSame = wanted.length === there.length && wanted.every((one, n) => one === there[n]);
    if (!isSame) byId(bay).replaceChildren(...wanted);
  });
  byId("field").replaceChildren(
    ...objectsLike(/^WX\.wind$/).map((one) => readingOf(one, "Wind", `${one.deg}° ${one.kt} kt`)),
    ...objectsLike(/^WX\.EDDF$/).flatMap((one) => [
      readingOf(one, "QNH", one.qnh_hpa),
      readingOf(one, one.sky, `${one.visibility_m} m ${one.temperature_c}°C`),
    ]),
    ...runways.map((one) => readingOf(one, one.tag.replace("FDS.RWY.", "RWY "), one.occupied_by ?? "free")),
    ...objectsLike(/^ILS/).map((one) => readingOf(one, one.tag.replace(".", " "), one.category)),
  );
  return alarmFor(runways);
}

function showAlarm(alarm) {
  byId("alarm").hidden = !alarm;
  show(byId("alarm"), alarm);
  show(byId("standing"), alarm ? "▲ in doubt" : "● live");
  document.body.classList.toggle("doubtful", Boolean(alarm));
}

// An object that is not stale can be relied on, even while a host is missing.
function objectsLike(pattern) {
  return [...watch.objects]
    .filter(([tag]) => pattern.test(tag))
    .map(([tag, { attributes, stale, reason, revision }]) => ({ ...attributes, tag, stale, reason, revision }))
    .sort((one, other) => one.tag.localeCompare(other.tag));
}

function alarmFor(runways) {
  const missing = watch.missing.length ? `MISSING: nothing is heard from ${watch.missing.join(", ")}` : "";
  if (!isCaughtUp) {
    const cause = bus.problem ?? watch.error?.message ?? "catching up";
    return `NOT IN SYNC: ${cause}${missing && `. ${missing}`}`;
  }
  if (!watch.synced) return `${missing || "A host is late"}. The board is INCOMPLETE: flights may be absent.`;
  // A bus cannot know of an owner that was never there. An empty board must not pass for a quiet one.
  const empty = !runways.length && "NO FLIGHT DATA";
  const stale = [...watch.objects.values()].some((one) => one.stale) && "STALE DATA: do not act on what is struck out";
  return [empty || stale, missing].filter(Boolean).join(". ");
}

function stripOf(flight, bay) {
  const { tag } = flight;
  if (!strips.has(tag)) strips.set(tag, byId("strip").content.firstElementChild.cloneNode(true));
  const strip = strips.get(tag);
  strip.dataset.tag = tag;
  const [note, mood] = noteOn(flight, bay);
  const texts = {
    callsign: flight.callsign,
    aircraft: `${flight.type}/${flight.wake}`,
    taxiing: `${flight.stand} → ${flight.runway}`,
    route: `${flight.SID} ${flight.destination}`,
    CTD: minuteOf(flight.CTD),
    slot: `slot ${minuteOf(flight.slot)}`,
    phase: flight.phase,
    note,
  };
  for (const part of strip.querySelectorAll("[data-show]")) {
    const text = String(texts[part.dataset.show]);
    if (part.dataset.show === "CTD" && part.textContent && part.textContent !== text) {
      part.animate({ background: ["#ffd84d", "transparent"] }, 4000);
    }
    show(part, text);
  }
  strip.className = `strip ${mood}`;
  const [clear, deice] = strip.querySelectorAll("button");
  // The second half of a double click would strike the strip that has moved up.
  clear.onclick = (event) => event.detail > 1 || ask(flight, { handover: "pending" });
  deice.onclick = (event) => event.detail > 1 || ask(flight, { deicing: "requested" });
  show(clear, CLEARANCES[position]);
  clear.disabled = flight.stale || flight.handover === "pending" || asked.has(tag);
  deice.disabled = clear.disabled || flight.deicing !== null;
  deice.hidden = position === "runway";
  return strip;
}

function noteOn({ tag, stale, handover, problem, deicing }, bay) {
  if (stale) return ["STALE", "stale"];
  if (refusals.has(tag)) return [refusals.get(tag), "failed"];
  if (handover === "pending") return ["Handing over…", "pending"];
  if (asked.has(tag)) return ["Asked…", "pending"];
  if (handover === "failed") return [`HANDOVER FAILED: ${problem}`, "failed"];
  const notes = [
    bay === "outgoing" && handover === "confirmed" && "✓ handed over",
    deicing && (deicing === "requested" ? "❄ de-icing requested" : `❄ de-icing, ${deicing} min`),
  ];
  return [notes.filter(Boolean).join("   "), ""];
}

function readingOf(object, title, value) {
  const [item, reading] = ["li", "b"].map((name) => document.createElement(name));
  show(reading, String(value));
  item.append(object.stale ? `STALE ${title}: ${object.reason}` : title, reading);
  item.className = object.stale ? "stale" : object.occupied_by ? "occupied" : "";
  return item;
}

// Anyone on the bus may have written it, so it goes in as text and never as markup.
function show(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function minuteOf(time) {
  return time instanceof Date ? time.toISOString().slice(11, 16) : String(time ?? "--:--");
}

function tick() {
  show(byId("clock"), `${new Date().toISOString().slice(11, 19)} UTC`);
}

setInterval(tick, 250);
tick();
if (Object.hasOwn(TITLES, position)) start();
else byId("choice").hidden = false;
