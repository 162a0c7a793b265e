// The demo's switches. They show how things stand, and not what was clicked.

import { alarmOf, byId, element, setText, watchOf } from "../console/dom.js";
import { connect } from "../odsbus.js";

const JOURNAL_LINES = 100;
const AUTHORS = { "LOG.fdps": "flight data", "LOG.workflow": "workflow" };

const bus = connect({ onStatus: draw });
const switches = bus.domain("demo").watch("switches", draw);
const weather = watchOf(bus.domain("FRA"), "WX.EDDF", draw);
const buttons = [...document.querySelectorAll("button")];
const pending = new Set(); // The tags of the flights that are being handed over.
let isTaxiDark = false;

function liveOf(watch) {
  const state = watch.objects.get(watch.pattern);
  return state && !state.stale ? state.attributes : null;
}

function draw() {
  const [faults, station] = [liveOf(switches), liveOf(weather)];
  const states = { ...faults, dark: isTaxiDark, fog: station ? station.sky !== "clear" : undefined };
  for (const button of buttons) {
    button.disabled = states[button.name] === undefined;
    button.ariaChecked = states[button.name] ?? false;
  }
  const alarm = bus.problem ?? (weather.missing.length ? alarmOf(bus, weather) : "");
  byId("alarm").hidden = !alarm;
  setText(byId("alarm"), `▲ ${alarm}`);
  for (const frame of faults ? document.querySelectorAll("iframe") : []) {
    const isOff = isTaxiDark && frame.name === "taxi";
    const address = isOff ? "about:blank" : `${faults.tower_url}pages/?position=${frame.name}`;
    frame.style.opacity = isOff ? 0 : 1; // A blank page is white.
    if (frame.src !== address) frame.src = address;
  }
}

async function flip(name, isOn) {
  if (name === "dark") isTaxiDark = isOn;
  else if (name === "fog") await bus.invoke("TOWER.weather", "set_fog", [isOn]);
  else await bus.invoke("DEMO", "flip", [name, isOn]);
  draw();
}

function note(text) {
  const time = element("time", "", new Date().toISOString().slice(11, 19));
  byId("journal").prepend(element("li", "", time, text));
  byId("journal").children[JOURNAL_LINES]?.remove();
}

function noteHandover({ kind, tag, attributes }) {
  const wasPending = pending.delete(tag);
  if (attributes?.handover === "pending") pending.add(tag);
  else if (wasPending && kind === "changed") {
    const { controller, problem } = attributes;
    note(problem ? `${tag} stays with ${controller}: ${problem}` : `${tag} is handed over to ${controller}`);
  }
}

for (const button of buttons) {
  button.onclick = () =>
    flip(button.name, button.ariaChecked !== "true").catch((error) => note(error.message));
}
bus.subscribe("LOG.*", ({ subject, value }) => AUTHORS[subject] && note(`${AUTHORS[subject]}: ${value}`));
bus.domain("FRA").watch("FDS.*", noteHandover, { attributes: ["handover", "controller", "problem"] });
bus.subscribe("_ODS.host.*", ({ value }) => value && note(value.text));
draw();
