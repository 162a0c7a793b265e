// Building elements. A string always becomes a text node, so nothing from the bus is ever markup.

const MAX_VALUE_CHARACTERS = 2000;
const MAX_ATTRIBUTES = 500;

export const byId = (id) => document.getElementById(id);

export function element(name, className, ...children) {
  const made = document.createElement(name);
  made.className = className;
  made.append(...children);
  return made;
}

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function figure(value, digits = value < 10 && !Number.isInteger(value) ? 1 : 0) {
  return value === null ? "–" : value.toLocaleString("en", { maximumFractionDigits: digits });
}

export function counted(count, noun) {
  return `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;
}

// Stops at about `room` characters: a value may have 16 MB.
export function valueText(value, room = MAX_VALUE_CHARACTERS, quoted = false) {
  if (typeof value === "string") {
    const text = value.length > room ? `${value.slice(0, Math.max(0, room))}…` : value;
    return quoted ? JSON.stringify(text) : text;
  }
  if (value instanceof Date) return value.toISOString().replace(".000Z", "Z");
  if (value instanceof Uint8Array) return counted(value.length, "byte");
  if (value === null || typeof value !== "object") return String(value);
  const isList = Array.isArray(value);
  const parts = [];
  for (const [key, item] of isList ? value.entries() : Object.entries(value)) {
    parts.push(room <= 0 ? "…" : `${isList ? "" : `${key}: `}${valueText(item, room, true)}`);
    if (room <= 0) break;
    room -= parts.at(-1).length + 2;
  }
  return isList ? `[${parts.join(", ")}]` : `{${parts.join(", ")}}`;
}

// A watch with `isCaughtUp`, which is true from each `synced` event to the next gap. Unlike `synced`
// it stays true while a host is missing, when the objects of the other hosts are still live.
export function watchOf(domain, tags, callback, options) {
  const take = (event) => {
    if (event.kind === "gap" || event.kind === "synced") watch.isCaughtUp = event.kind === "synced";
    callback(event);
  };
  const watch = Object.assign(domain.watch(tags, take, options), { isCaughtUp: false });
  return watch;
}

// What is wrong with a watch as a whole, or "".
export function alarmOf(bus, watch) {
  const missing = watch.missing.length ? `MISSING: nothing is heard from ${watch.missing.join(", ")}` : "";
  if (!watch.isCaughtUp) {
    const cause = bus.problem ?? watch.error?.message ?? "catching up with the bus";
    return `NOT IN SYNC: ${cause}${missing && `. ${missing}`}`;
  }
  if (watch.synced) return missing;
  return `${missing || "A host is late"}. The picture is INCOMPLETE: objects may be absent.`;
}

// It is left alone while nothing changes, so that text in it can be selected.
export function showObject(panel, watch, tag) {
  const state = watch.objects.get(tag);
  const doubtful = Boolean(state?.stale);
  const reason = state?.reason ?? null;
  if (state && panel.shown === state && panel.reason === reason) return;
  Object.assign(panel, { shown: state, reason });
  panel.classList.toggle("stale", doubtful);
  const flag = element("span", "flag", !state ? "GONE" : doubtful ? "STALE" : "");
  const entries = Object.entries(state?.attributes ?? {});
  const rows = entries.slice(0, MAX_ATTRIBUTES).map(([name, value]) => {
    const written = element("td", "written", timeElement(state.times?.[name]));
    return element("tr", "", element("th", "", name), element("td", "value", valueText(value)), written);
  });
  const more = entries.length - rows.length;
  panel.replaceChildren(
    element("h2", "", element("bdi", "", tag), " ", flag),
    reason ? element("p", "reason", "Stale: ", element("bdi", "", reason)) : "",
    state?.owner ? element("p", "owner", "Owner: ", element("bdi", "", state.owner)) : "",
    element("table", "", element("tbody", "", ...rows)),
    more ? element("p", "empty", `and ${figure(more)} more`) : "",
  );
}

// When an attribute was written. The date is left out if it is today's.
function timeElement(time) {
  if (!(time instanceof Date) || Number.isNaN(+time)) return "";
  const [day, clock] = time.toISOString().split(/[T.]/);
  const text = new Date().toISOString().startsWith(day) ? clock : `${day} ${clock}`;
  return Object.assign(element("time", "", text), { title: `Written at ${time.toISOString()}` });
}
