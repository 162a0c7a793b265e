// The demo's switches. They show how things stand, and not what was clicked.

import { alarmOf, byId, element, setText, watchOf } from "../console/dom.js";
import { connect } from "../odsbus.js";

const JOURNAL_LINES = 100;
const NEWS = {
  "WF.cleared": ({ callsign, owner }) => `${callsign} is handed over to ${owner}`,
  "WF.handover.failed": ({ callsign, owner }) => `${callsign} stays with ${owner}: not confirmed`,
  "WF.deicing.requested": ({ callsign }) => `${callsign} needs de-icing`,
  "WF.weather": ({ sky }) => `the weather is now ${sky}`,
  "LOG.fdps": (text) => `flight data processor: ${text}`,
  "LOG.workflow": ({ rule, callsign }) => `workflow${callsign ? `, for ${callsign}` : ""}: ${rule}`,
};

const bus = connect({ onStatus: draw });
const switches = bus.domain("demo").watch("switches", draw);
const weather = watchOf(bus.domain("FRA"), "WX.EDDF", draw);
const buttons = [...document.querySelectorAll("button")];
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

for (const button of buttons) {
  button.onclick = () =>
    flip(button.name, button.ariaChecked !== "true").catch((error) => note(error.message));
}
for (const pattern of ["WF.>", "LOG.*"]) {
  bus.subscribe(pattern, ({ subject, value }) => NEWS[subject] && note(NEWS[subject](value)));
}
bus.subscribe("_ODS.host.*", ({ value }) => value && note(value.text));
draw();
