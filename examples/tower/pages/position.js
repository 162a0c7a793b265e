// A controller's working position. All that it shows comes from its watches, and it never guesses:
// a click only asks the flight data processor, and the strip moves when the flight has changed.

import { connect } from "../odsbus.js";

const OWNERS = ["planning", "startup", "taxi", "runway", "departure"];
const TITLES = { startup: "Start-up", taxi: "Taxi", runway: "Runway" };
const CLEARANCES = { startup: "Push back", taxi: "Taxi", runway: "Take off" };
const BAYS = ["upcoming", "active", "outgoing"];
const REFUSAL_MS = 8000;

const byId = (id) => document.getElementById(id);
const position = new URLSearchParams(location.search).get("position");
const strips = new Map(); // By tag. An element lasts as long as its flight, so no click is lost.
const asked = new Set(); // The tags with a call on its way.
const refusals = new Map();
const caughtUp = new Set(); // The patterns of the watches that have had no gap since their `synced`.
let unconfirmed = [];
let bus, watches;

function start() {
  document.title = byId("title").textContent = TITLES[position];
  bus = connect({ name: position, onStatus: draw });
  watches = ["FDS.*", "WX.*", "RWY.*", "ILS.*"].map((tags) =>
    bus.domain("FRA").watch(tags, (event) => take(tags, event)),
  );
  draw();
}

// Events come in batches. Draw once after each, and only then tell the owner that it is shown.
function take(pattern, event) {
  if (event.kind === "synced") caughtUp.add(pattern);
  if (event.kind === "gap") caughtUp.delete(pattern);
  if (unconfirmed.push(event) > 1) return;
  queueMicrotask(() => {
    const events = unconfirmed;
    unconfirmed = [];
    if (draw()) for (const shown of events) shown.confirm();
  });
}

async function ask(method, tag) {
  asked.add(tag);
  refusals.delete(tag);
  draw();
  try {
    await bus.invoke(`TOWER.${position}`, method, [tag]);
  } catch (error) {
    const isInDoubt = ["Timeout", "NoDaemon"].includes(error.name);
    refusals.set(tag, `${isInDoubt ? "NO ANSWER" : "NOT DONE"}: ${error.message}`);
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
  const [flights, weather, runways, landingAids] = watches.map(objectsOf);
  const timeOf = ({ CTD }) => (CTD instanceof Date ? +CTD : Number.MAX_VALUE);
  flights.sort((one, other) => timeOf(one) - timeOf(other));
  for (const tag of strips.keys()) if (!watches[0].objects.has(tag)) strips.delete(tag);
  BAYS.forEach((bay, index) => {
    const owner = OWNERS[OWNERS.indexOf(position) + index - 1];
    const wanted = flights.filter((flight) => flight.owner === owner).map((one) => stripOf(one, bay));
    const there = byId(bay).children;
    const isSame = wanted.length === there.length && wanted.every((one, n) => one === there[n]);
    if (!isSame) byId(bay).replaceChildren(...wanted);
  });
  byId("field").replaceChildren(
    ...weather.flatMap((one) => [
      readingOf(one, "Wind", `${one.wind_deg}° ${one.wind_kt} kt`),
      readingOf(one, "QNH", one.qnh_hpa),
      readingOf(one, one.sky, `${one.visibility_m} m ${one.temperature_c}°C`),
    ]),
    ...runways.map((one) => readingOf(one, one.tag.replace(".", " "), one.occupied_by ?? "free")),
    ...landingAids.map((one) => readingOf(one, one.tag.replace(".", " "), one.category)),
  );
  return alarmFor([flights, weather, runways, landingAids].flat(), runways);
}

function showAlarm(alarm) {
  byId("alarm").hidden = !alarm;
  show(byId("alarm"), alarm);
  show(byId("standing"), alarm ? "▲ in doubt" : "● live");
  document.body.classList.toggle("doubtful", Boolean(alarm));
}

// An object that is not stale can be relied on, even while a host is missing.
function objectsOf(watch) {
  const objects = [...watch.objects].map(([tag, { attributes, stale }]) => {
    return { ...attributes, tag, stale };
  });
  return objects.sort((one, other) => one.tag.localeCompare(other.tag));
}

function alarmFor(objects, runways) {
  const hosts = [...new Set(watches.flatMap((watch) => watch.missing))].join(", ");
  const missing = hosts && `MISSING: nothing is heard from ${hosts}`;
  const behind = watches.find((watch) => !caughtUp.has(watch.pattern));
  if (behind) {
    const cause = bus.problem ?? behind.error?.message ?? "catching up";
    return `NOT IN SYNC: ${cause}${missing && `. ${missing}`}`;
  }
  if (watches.some((watch) => !watch.synced)) {
    return `${missing || "A host is late"}. The board is INCOMPLETE: flights may be absent.`;
  }
  // A bus cannot know of an owner that was never there. An empty board must not pass for a quiet one.
  const empty = !runways.length && "NO FLIGHT DATA";
  const stale = objects.some((one) => one.stale) && "STALE DATA: do not act on what is struck out";
  return [empty || stale, missing].filter(Boolean).join(". ");
}

function stripOf(flight, bay) {
  const { tag } = flight;
  if (!strips.has(tag)) {
    const strip = byId("strip").content.firstElementChild.cloneNode(true);
    strip.dataset.tag = tag;
    // The second half of a double click would strike the strip that has moved up.
    strip.querySelector(".clear").onclick = (event) => event.detail > 1 || ask("clear", tag);
    strip.querySelector(".deice").onclick = (event) => event.detail > 1 || ask("deice", tag);
    strips.set(tag, strip);
  }
  const strip = strips.get(tag);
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
  show(clear, CLEARANCES[position]);
  clear.disabled = flight.stale || flight.handover === "pending" || asked.has(tag);
  deice.disabled = clear.disabled || flight.deicing !== null;
  deice.hidden = position === "runway";
  return strip;
}

function noteOn({ tag, stale, handover, silent, deicing }, bay) {
  if (stale) return ["STALE", "stale"];
  if (refusals.has(tag)) return [refusals.get(tag), "failed"];
  if (handover === "pending") return ["Handing over…", "pending"];
  if (asked.has(tag)) return ["Asked…", "pending"];
  if (handover === "failed") {
    const who = [silent ?? []].flat().map((name) => TITLES[name] ?? name);
    const why = who.length ? `${who.join(" and ")} did not confirm` : "it was interrupted";
    return [`HANDOVER FAILED: ${why}`, "failed"];
  }
  const notes = [
    bay === "outgoing" && handover === "confirmed" && "✓ handed over",
    deicing && (deicing === "requested" ? "❄ de-icing requested" : `❄ de-icing, ${deicing} min`),
  ];
  return [notes.filter(Boolean).join("   "), ""];
}

function readingOf(object, title, value) {
  const [item, reading] = ["li", "b"].map((name) => document.createElement(name));
  show(reading, String(value));
  item.append(`${object.stale ? "STALE " : ""}${title}`, reading);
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
