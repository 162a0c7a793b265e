// Hosts, clients, backlogs and advisories, from the gateway's surveys.

import { Chart } from "./chart.js";
import { byId, element, figure } from "./dom.js";

const POLL_MS = 1000;
const PATIENCE_MS = 3000;
const HISTORY_S = 900;
const MAX_ROWS = 200;
const CHARTS = [
  ["Published", "records/s", 10],
  ["Sent", "packets/s", 10],
  ["Loss", "% of packets missed at first", 1],
  ["Repairs", "packets/s", 1],
];

const number = (name, text = figure) => ({ isNumber: true, of: (row) => text(row[name]) });
const plain = (name) => ({ of: (row) => row[name] ?? "–" });
const state = {
  of: ({ state }) =>
    state === "up" ? element("span", "up", "● up") : element("span", "flag", state.toUpperCase()),
};
const HOSTS = {
  Host: { of: ({ name, troubles }) => withTroubles(name, troubles) },
  State: state,
  Address: plain("address"),
  "Up for": number("uptime_s", duration),
  Clients: number("clients"),
  Objects: number("objects"),
  "Published/s": number("published_per_s"),
  "Packets out/s": number("packets_sent_per_s"),
  "In/s": number("packets_received_per_s"),
  Loss: number("loss_percent", percent),
  "Repairs/s": number("repairs_per_s"),
  Lost: number("lost"),
  Lag: number("lag_s", lag),
  Queued: number("queued_packets"),
};
const CLIENTS = {
  Client: plain("name"),
  Host: plain("host"),
  State: state,
  "Published/s": number("published_per_s"),
  "Gets/s": number("delivered_per_s"),
  Lag: number("lag_s", lag),
  Backlog: number("backlog_bytes", size),
  Gaps: number("gaps"),
};
const LISTENERS = {
  Listener: plain("name"),
  "Ledger on": plain("host"),
  State: { of: ({ connected }) => state.of({ state: connected ? "up" : "away" }) },
  "Messages owed": number("backlog"),
  Lag: number("oldest_s", lag),
};
const ADVISORIES = {
  UTC: { of: ({ time }) => new Date(time * 1000).toISOString().slice(11, 19) },
  Topic: plain("topic"),
  "What happened": plain("text"),
};

export class HealthView {
  #onReport;
  #charts = CHARTS.map((terms) => new Chart(...terms));
  #history = [];
  #problem = "the first survey is not back yet";
  #drawn = "";

  constructor(onReport) {
    this.#onReport = onReport;
    byId("charts").append(...this.#charts.map((chart) => chart.card));
    this.#poll();
  }

  show() {
    this.#drawn = "";
  }

  hide() {}

  alarm() {
    return this.#problem && `STALE: ${this.#problem}`;
  }

  async #poll() {
    let report = null;
    try {
      const answer = await fetch(`console/health?since=${this.#history.at(-1)?.at ?? 0}`, {
        signal: AbortSignal.timeout(PATIENCE_MS),
      });
      if (answer.ok) report = await answer.json();
      else this.#problem = await answer.text();
    } catch {
      this.#problem = "the gateway does not answer";
    }
    setTimeout(() => this.#poll(), POLL_MS);
    if (report) this.#take(report);
    byId("health").classList.toggle("stale", Boolean(this.#problem));
    this.#onReport(report);
  }

  #take(report) {
    const { now } = report;
    const isOld = now - report.at > report.good_for_s;
    this.#problem = report.error ?? (isOld ? "waiting for a new survey" : "");
    this.#history = [...this.#history, ...report.history].filter(
      ({ at }) => now - HISTORY_S < at && at <= now,
    );
    const news = `${report.at} ${report.advisories.at(-1)?.time}`;
    if (byId("health").hidden || news === this.#drawn) return;
    this.#drawn = news;
    showTable("advisories", ADVISORIES, [...report.advisories].reverse(), "None yet.");
    if (report.error) return;
    showTiles(report);
    showTable("hosts", HOSTS, report.hosts, "");
    showTable("clients", CLIENTS, report.clients, "No program is connected.");
    const unknown = report.hosts.filter(({ owed }) => owed === null).map(({ name }) => name);
    const but = unknown.length ? ` Not known for ${unknown.join(", ")}.` : "";
    showTable("listeners", LISTENERS, report.listeners, `No certified message is owed.${but}`);
    this.#charts.forEach((chart, index) => chart.draw(this.#series(index), now));
  }

  // By host: [time, value] pairs, with null where it gave no report.
  #series(index) {
    const byHost = new Map();
    for (const { at, hosts } of this.#history) {
      for (const [name, ...figures] of hosts) {
        if (!byHost.has(name)) byHost.set(name, []);
        byHost.get(name).push([at, figures[index]]);
      }
    }
    return byHost;
  }
}

function showTiles({ hosts, clients }) {
  const all = (name) => hosts.map((host) => host[name] ?? 0);
  const total = (name) => all(name).reduce((sum, one) => sum + one, 0);
  const up = hosts.filter(({ state }) => state === "up").length;
  const troubles = hosts.flatMap((host) => host.troubles).length;
  const slow = clients.filter(({ state }) => state !== "up").length;
  const loss = Math.max(0, ...all("loss_percent"));
  const isLagging = clients.some(({ lagging }) => lagging);
  const tiles = [
    ["Hosts up", `${up} of ${hosts.length}`, up < hosts.length],
    ["Lasting troubles", figure(troubles), troubles > 0],
    ["Records a second", figure(total("published_per_s")), false],
    ["Worst loss", percent(loss), loss >= 1],
    ["Slow consumers", figure(slow), slow > 0],
    ["Worst lag", lag(Math.max(0, ...all("lag_s"))), isLagging],
    ["Certified, still owed", figure(total("owed")), false],
  ];
  byId("tiles").replaceChildren(
    ...tiles.map(([title, value, isAmiss]) =>
      element("div", `card tile${isAmiss ? " amiss" : ""}`, title, element("strong", "", value)),
    ),
  );
}

function showTable(id, columns, rows, ifEmpty) {
  const line = (cell, content) =>
    element(
      "tr",
      "",
      ...Object.entries(columns).map(([title, column]) =>
        element(cell, column.isNumber ? "number" : "", content(title, column)),
      ),
    );
  const body = rows.slice(0, MAX_ROWS).map((row) => line("td", (_, column) => column.of(row)));
  const head = element("thead", "", line("th", (title) => title));
  const note = rows.length > MAX_ROWS ? `and ${figure(rows.length - MAX_ROWS)} more` : "";
  byId(id).replaceChildren(
    rows.length ? element("table", "", head, element("tbody", "", ...body)) : "",
    rows.length && !note ? "" : element("p", "empty", note || ifEmpty),
  );
}

function withTroubles(name, troubles) {
  const lines = troubles.map((text) => element("div", "trouble", `▲ ${text}`));
  return element("div", "", element("b", "", name), ...lines);
}

function percent(value) {
  return value === null ? "–" : `${figure(value, 1)}%`;
}

function duration(seconds) {
  if (seconds === null) return "–";
  const units = [[86400, "days"], [3600, "h"], [60, "min"]];
  const [length, unit] = units.find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${Math.floor(seconds / length)} ${unit}`;
}

function lag(seconds) {
  return seconds > 0 && seconds < 10 ? `${figure(seconds, 1)} s` : duration(seconds);
}

function size(bytes) {
  const units = [[2 ** 30, "GB"], [2 ** 20, "MB"], [2 ** 10, "kB"]];
  const [length, unit] = units.find(([length]) => bytes >= length) ?? [1, "B"];
  return `${figure(bytes / length)} ${unit}`;
}
