// The odsbus client for browsers. odsbus.d.ts describes it. It needs no build and no other file.

const VERSION = 1;
const CONNECT_MS = 8000;
const CHECK_MS = 100;
const RETRY_MS = [100, 250, 500, 1000];
const FRAME_MS = 100; // A page asks for as many events as it can handle in this time.
const CLOCK_SAMPLES = 8;
const CLOCK_JITTER_MS = 250; // Some browsers round both clocks to 100 ms. No suspend is so short.
const RECOVERED = 0.25; // Of the lease: what must be left to turn live again, so that nothing flaps.
const TOO_OLD = "what this page has from the gateway is a lease old";
const UNCONFIRMED = "not confirmed in time";
const NO_DETAILS = { revision: "0", owner: null, times: {} };
const MAX_CLAIM_CHARACTERS = 8_000_000;
const MAX_REQUEST_CHARACTERS = 16 * 1024 * 1024;

export class BusError extends Error {
  constructor(name, message, type, revision) {
    super(message);
    this.name = name;
    this.type = type;
    this.revision = revision;
  }
}

export function connect(options = {}) {
  return new Bus(options);
}

class Bus {
  name;
  connected = false;
  problem = "connecting";

  #options;
  #url;
  #socket = null;
  #welcomed = false;
  #closed = false;
  #failures = 0;
  #timer;
  #proof; // Our clock, at a moment that the gateway is known to have heard of.
  #patienceMs;
  #clock; // The gateway's, as of its last beat.
  #offsets = []; // From the last beats: how far our clock is ahead of the gateway's, at least.
  #lastId = 0;
  #channels = new Map();
  #calls = new Map();

  constructor(options) {
    this.#options = options;
    this.name = options.name ?? null;
    this.#url = new URL("bus", new URL(options.url ?? import.meta.url, location.href));
    if (options.token) this.#url.searchParams.set("token", options.token);
    this.#timer = setInterval(() => this.#check(), CHECK_MS);
    this.#dial();
  }

  domain(name) {
    return {
      name,
      watch: (tags, callback, options = {}) => this.#watch(name, tags, callback, options),
      edit: (tag, changes, options) => this.#edit(name, tag, changes, options),
    };
  }

  subscribe(pattern, callback) {
    return this.#add((port) => new Subscription(port, callback, pattern));
  }

  async invoke(subject, method, args = [], { timeout = 5 } = {}) {
    return this.#call({ op: "invoke", subject, method, arguments: args, timeout });
  }

  close() {
    this.#closed = true;
    clearInterval(this.#timer);
    for (const channel of this.#channels.values()) channel.close();
    this.#cutOff("the bus is closed");
  }

  #watch(domain, tags, callback, options) {
    const { attributes, where, deadband, maxRate, maxAge, ...others } = options;
    for (const name of Object.keys(others)) throw new TypeError(`watch() has no option ${name}`);
    refuseUndefined("where", where);
    const terms = { attributes, where, deadband, maxRate, maxAge };
    return this.#add((port) => new Watch(port, callback, domain, tags, terms));
  }

  async #edit(domain, tag, changes, { ifRevision, remove, timeout = 5, ...others } = {}) {
    // A misspelt `ifRevision` must not turn into an edit without a condition.
    for (const name of Object.keys(others)) throw new TypeError(`edit() has no option ${name}`);
    refuseUndefined("changes", changes);
    if (!["string", "bigint"].includes(typeof (ifRevision ?? ""))) {
      throw new TypeError("ifRevision must be an object's revision, which is a string");
    }
    return this.#call({ op: "edit", domain, tag, changes, remove, timeout, if_revision: ifRevision?.toString() });
  }

  // It is never queued: a clearance must not be given long after the click.
  #call(request) {
    if (this.#closed) throw new BusError("Closed", "the bus is closed");
    if (this.#isOverdue() || !this.connected) throw new BusError("NotConnected", this.problem);
    const id = ++this.#lastId;
    this.#send({ ...request, id, clock: this.#clock });
    return new Promise((resolve, reject) => this.#calls.set(id, { resolve, reject }));
  }

  #add(make) {
    if (this.#closed) throw new BusError("Closed", "the bus is closed");
    const id = ++this.#lastId;
    const channel = make({
      send: (request) => this.#welcomed && this.#send({ id, ...request }),
      confirmer: (number) => {
        const socket = this.#socket; // On a later one, the number would be another change's.
        return () => void (socket === this.#socket && this.#send({ op: "confirm", id: number }));
      },
      leaseMs: () => this.#patienceMs,
      ourTime: (seconds) => seconds * 1000 + Math.max(...this.#offsets),
      forget: () => this.#channels.delete(id),
    });
    encode(channel._request()); // What cannot be sent is an error here, and not at each reconnect.
    this.#channels.set(id, channel);
    if (this.#welcomed) channel._open();
    return channel;
  }

  #dial() {
    if (this.#closed) return;
    const socket = (this.#socket = new WebSocket(this.#url.href.replace(/^http/, "ws")));
    [this.#proof, this.#patienceMs, this.#offsets] = [now(), CONNECT_MS, []];
    socket.onopen = () =>
      this.#send({ op: "hello", version: VERSION, name: this.#options.name, at: String(now()) });
    socket.onmessage = ({ data }) => {
      try {
        if (!this.#isOverdue()) this.#take(parseJson(data));
      } catch (error) {
        this.#cutOff(`what the gateway sent cannot be used: ${error.message}`);
      }
    };
    socket.onclose = async () => {
      const reason = this.#welcomed ? "the gateway was lost" : await this.#whyUnreachable();
      if (this.#socket === socket) this.#cutOff(reason);
    };
  }

  // A browser does not tell a page why its WebSocket was refused.
  async #whyUnreachable() {
    try {
      const answer = await fetch(this.#url.href.replace(/^ws/, "http"), {
        signal: AbortSignal.timeout(1000),
      });
      if ([401, 403].includes(answer.status)) return await answer.text();
    } catch {}
    return `cannot reach the gateway at ${this.#url.host}`;
  }

  #check() {
    if (!this.#isOverdue()) for (const channel of [...this.#channels.values()]) channel._review();
  }

  #isOverdue() {
    if (this.#socket && now() - this.#proof > this.#patienceMs) {
      this.#cutOff("the gateway does not answer in time");
    }
    return !this.#socket;
  }

  #cutOff(reason) {
    const socket = this.#socket;
    if (!socket) return;
    socket.onopen = socket.onmessage = socket.onclose = this.#socket = null;
    socket.close();
    this.#welcomed = false;
    setTimeout(() => this.#dial(), RETRY_MS[this.#failures++] ?? RETRY_MS.at(-1));
    for (const call of this.#calls.values()) {
      call.reject(new BusError("Timeout", `${reason}; the call may have run`));
    }
    this.#calls.clear();
    this.connected = false;
    for (const channel of [...this.#channels.values()]) channel._cutOff(reason);
    this.#report(reason);
  }

  #report(problem) {
    if (problem === this.problem) return;
    [this.connected, this.problem] = [problem === null, problem];
    guarded(this.#options.onStatus, this);
  }

  #send(request) {
    const text = encode(request);
    if (text.length > MAX_REQUEST_CHARACTERS) throw new BusError("ValueError", "it is over 16 MB");
    this.#socket.send(text);
  }

  #take(message) {
    const { op, id } = message;
    if (op === "welcome") {
      if (message.heard_at === undefined) throw new Error("it is older than this odsbus.js");
      [this.name, this.#patienceMs] = [message.name, message.lease_s * 1000];
      [this.#welcomed, this.#failures] = [true, 0];
      for (const channel of this.#channels.values()) channel._open();
    }
    if (op === "welcome" || op === "beat") {
      // The answer to a beat, and not to a timer: browsers slow the timers of hidden pages.
      this.#send({ op: "ping", at: String(now()) });
      [this.#proof, this.#clock] = [Number(message.echo), message.clock];
      // The ping left before it was heard, so its delay can only make values seem older.
      this.#offsets.push(this.#proof - message.heard_at * 1000);
      if (this.#offsets.length > CLOCK_SAMPLES) this.#offsets.shift();
      this.#report(message.daemon ? null : "the gateway has lost its daemon");
    } else if (this.#calls.has(id)) {
      const call = this.#calls.get(id);
      this.#calls.delete(id);
      if (op === "result") call.resolve(message.value);
      else call.reject(new BusError(message.name, message.message, message.type, message.revision));
    } else if (op === "error" && id === null) {
      this.#cutOff(message.message);
    } else {
      this.#channels.get(id)?._take(message);
    }
  }
}

class GatewayChannel {
  error = null;
  ready;

  #port;
  #callback;
  #settle;
  #closed = false;
  #inGap = false;
  #count = 16;
  #due = null; // While a batch is applied or handed out: the events for the callback.

  constructor(port, callback) {
    if (typeof callback !== "function") throw new TypeError("the callback must be a function");
    this.#port = port;
    this.#callback = callback;
    this.ready = new Promise((resolve, reject) => (this.#settle = { resolve, reject }));
    this.ready.catch(() => {}); // The callback hears of a refusal too.
  }

  close() {
    if (this.#closed) return;
    this.#closed = true;
    this.#settle.reject(new BusError("Closed", "it is closed"));
    this.#port.forget();
    this.#port.send({ op: "close" });
    this._turnStale("closed");
  }

  _open() {
    this.#port.send(this._request());
    this.#port.send({ op: "more", count: this.#count });
  }

  _take(message) {
    if (message.op === "opened") {
      [this.error, this.#inGap] = [null, false];
      this.#settle.resolve();
    } else if (message.op === "error") {
      this.error = new BusError(message.name, message.message);
      this.#settle.reject(this.error);
      this.#inGap = false;
      this._cutOff(message.message);
    } else if (message.op === "events") {
      const start = performance.now();
      for (const batch of batchesOf(message.events)) {
        this._review();
        // A callback can bring about either, and what is left of the frame must not undo that.
        if (!this.#closed && !this.#inGap) this.#applyBatch(batch);
      }
      this._review();
      const eachMs = (performance.now() - start) / message.events.length;
      this.#count = Math.ceil(Math.min(FRAME_MS / eachMs, 4 * this.#count, 1000));
      if (!this.#closed) this.#port.send({ op: "more", count: this.#count });
    }
  }

  // The callback runs only once all of the batch is applied.
  #applyBatch(batch) {
    const due = (this.#due = []);
    try {
      for (const event of batch) this._apply(event);
      const ofObjects = due.filter(({ event }) => "tag" in event);
      for (const one of ofObjects.slice(0, -1)) one.more = true;
    } finally {
      for (const one of due) this.#handOut(one); // Events that the callback causes join the end.
      this.#due = null;
    }
  }

  _cutOff(reason) {
    if (this.#inGap) return;
    this.#inGap = true;
    this._apply({ kind: "gap", reason });
    this._turnStale(reason);
  }

  _apply(event) {
    this._emit(event);
  }

  _turnStale() {}

  _review() {}

  _emit(event, confirmation) {
    const confirm = confirmation ? this.#port.confirmer(confirmation) : nothing;
    if (this.#due) this.#due.push({ event, confirm, more: false });
    else this.#handOut({ event, confirm, more: false });
  }

  #handOut({ event, confirm, more }) {
    if (this.#closed) return;
    guarded(this.#callback, Object.defineProperties(event, { confirm: { value: confirm }, more: { value: more } }));
  }
}

// Cuts a frame's events into the owners' batches. Any other event is a batch of one.
function* batchesOf(events) {
  const batch = [];
  let isOpen = false;
  for (const event of events) {
    batch.push(event);
    if ("tag" in event && event.kind !== "state") isOpen = Boolean(event.more);
    if (!isOpen) yield batch.splice(0);
  }
}

class Subscription extends GatewayChannel {
  pattern;

  constructor(port, callback, pattern) {
    super(port, callback);
    this.pattern = pattern;
  }

  _request() {
    return { op: "subscribe", pattern: this.pattern };
  }
}

// Holds the objects of a watch. `stale`, `synced` and `missing` ask the clock whenever they are
// read, so they depend on no timer. `_review` then makes the events that tell the callback the same.
class Watch extends GatewayChannel {
  domain;
  pattern;
  objects = new Map();

  #tags;
  #options;
  #freshness;
  #claims = new Map(); // With these, the daemon can say after a break what was deleted.
  // By tag, what the entry in `objects` is made from:
  //   attributes, owner   as the gateway sent them
  //   details             the revision, the times and the owner's name
  //   reason              why it is stale, if it is
  //   isLost              the gateway has said that the object is stale
  //   stale               the callback has been told so, for that reason or by the clock
  //   breaks              `#breaks` when the gateway last sent the whole object
  //   liveUntil           once the entry has been replaced: when its values are a lease old
  #records = new Map();
  #breaks = 0; // Counts the gaps in which changes to any object may have been dropped.
  #isResyncing = false; // From such a gap to the gateway's next `synced`.
  #isCaughtUp = false; // From the gateway's `synced` to its next `gap`.
  #missing = []; // As the last `synced` of the gateway named them.
  #isComplete = false; // No missing host has owned objects in this domain.

  constructor(port, callback, domain, tags, options) {
    super(port, callback);
    [this.#tags, this.pattern] = Array.isArray(tags) ? [[...tags], tags.join(" ")] : [tags, tags];
    [this.domain, this.#options] = [domain, options];
    this.#freshness = new WatchFreshness(port);
  }

  get synced() {
    return this.#isCaughtUp && this.#isComplete && this.#freshness.coversDomain();
  }

  get missing() {
    return [...new Set([...this.#missing, ...this.#freshness.lateHosts()])].sort();
  }

  _request() {
    const { attributes, maxRate, maxAge, where, deadband } = this.#options;
    let size = 0;
    const claims = [...this.#claims].filter(
      ([tag, claim]) => (size += tag.length + claim.length + 8) < MAX_CLAIM_CHARACTERS,
    );
    const terms = { attributes, where, deadband, max_rate: maxRate, max_age: maxAge, claims };
    return { op: "watch", domain: this.domain, tags: this.#tags, reports: true, states: true, ...terms };
  }

  _take(message) {
    if (message.op !== "report") return super._take(message);
    this._review(); // First, or what was read as stale just now could turn live without an event.
    this.#freshness.take(message.report);
    this._review();
  }

  _turnStale(reason) {
    this.#isCaughtUp = false;
    this.#freshness.clear();
    for (const [tag, record] of this.#records) {
      record.isLost = true;
      this.#announceStale(tag, reason);
    }
  }

  _review() {
    const freshness = this.#freshness;
    const changed = freshness.review();
    if (changed.expiry && freshness.hasExpired) this._emit({ kind: "gap", reason: TOO_OLD });
    if (changed.expiry || changed.owners) this.#reviewObjects();
    if (changed.expiry || (changed.coverage && this.#isComplete)) this.#announceSynced();
  }

  _apply({ claim, confirmation, owner, complete, intact, report, state, whole, more, ...event }) {
    const { kind, tag } = event;
    const old = this.#records.get(tag);
    // Before the new report is taken, which is about the values after this event.
    if (old && !this.#isInDoubt(old)) old.liveUntil = this.#freshness.expiryOf(old.owner);
    if (claim) this.#claims.set(tag, claim);
    if (report) this.#freshness.take(report);
    switch (kind) {
      case "created":
      case "live":
        return this.#applyWhole(event, owner, state);
      case "stale":
        return this.#applyStale(event, state);
      case "state":
        return this.#applyCorrection(tag, state);
      case "synced":
        return this.#applySynced(event.missing, complete);
      case "changed":
        return this.#applyChange(event, state, whole, confirmation);
      case "deleted":
        for (const table of [this.objects, this.#records, this.#claims]) table.delete(tag);
        break;
      case "gap":
        this.#isCaughtUp = false;
        if (!intact) [this.#breaks, this.#isResyncing] = [this.#breaks + 1, true];
    }
    this._emit(event);
  }

  #applyWhole({ tag, attributes, stale: isLost = false }, owner, state) {
    const old = this.#records.get(tag);
    const reason = isLost ? (state?.reason ?? "stale") : this.#freshness.whyOld(owner);
    const stale = reason !== null;
    const details = updatedDetails(NO_DETAILS, state, attributes);
    this.#show(tag, { attributes: { ...attributes }, details, owner, isLost, stale, reason, breaks: this.#breaks });
    if (!old) return this._emit({ kind: "created", tag, attributes, stale });
    // Also for a `created`, which comes for an object that we show if the gateway refused its claim.
    if (!stale) return this._emit({ kind: "live", tag, attributes });
    if (!old.stale) this._emit({ kind: "stale", tag, reason });
    this._emit({ kind: "changed", tag, attributes, removed: namesOnlyIn(old.attributes, attributes) });
  }

  // A change is `whole` if the gateway does not know which attributes we have kept through a break.
  #applyChange({ tag, attributes: written, removed = [] }, state, whole, confirmation) {
    const old = this.#records.get(tag);
    if (whole) removed = namesOnlyIn(old.attributes, written);
    const attributes = { ...old.attributes, ...written };
    for (const name of removed) delete attributes[name];
    const details = updatedDetails(old.details, state, attributes, written);
    this.#show(tag, { ...old, attributes, details, reason: state?.reason ?? old.reason });
    this._emit({ kind: "changed", tag, attributes: written, removed }, confirmation);
  }

  #applyStale({ tag, reason }, state) {
    const old = this.#records.get(tag);
    const details = updatedDetails(old.details, state, old.attributes);
    this.#show(tag, { ...old, details, isLost: true, stale: true, reason });
    if (!old.stale || reason !== old.reason) this._emit({ kind: "stale", tag, reason });
  }

  // What has changed without an event. While the watch catches up, `synced` will have it drawn.
  #applyCorrection(tag, state) {
    const old = this.#records.get(tag);
    const reason = state.reason ?? old.reason;
    this.#show(tag, { ...old, details: updatedDetails(old.details, state, old.attributes), reason });
    if (this.#isCaughtUp && old.stale && reason !== old.reason) this._emit({ kind: "stale", tag, reason });
  }

  #applySynced(missing, isComplete) {
    const wasResyncing = this.#isResyncing;
    this.#isResyncing = false;
    [this.#isCaughtUp, this.#isComplete, this.#missing] = [true, isComplete, missing];
    this.#freshness.reviewCoverage(); // This event says it, so `_review` need not.
    if (wasResyncing) this.#reviewObjects();
    this.#announceSynced();
  }

  // Not while the report has expired: the event would end that gap too soon.
  #announceSynced() {
    if (!this.#isCaughtUp || this.#freshness.hasExpired) return;
    this._emit({ kind: "synced", missing: this.missing });
  }

  #reviewObjects() {
    for (const [tag, record] of this.#records) {
      if (record.isLost) continue;
      const reason = this.#freshness.whyOld(record.owner);
      if (reason !== null) {
        this.#announceStale(tag, reason);
      } else if (record.stale && !this.#isInDoubt(record)) {
        this.#show(tag, { ...record, stale: false });
        this._emit({ kind: "live", tag, attributes: { ...record.attributes } });
      }
    }
  }

  #announceStale(tag, reason) {
    const record = this.#records.get(tag);
    if (record.stale) return;
    this.#show(tag, { ...record, stale: true, reason });
    this._emit({ kind: "stale", tag, reason });
  }

  #show(tag, fields) {
    const record = { ...fields, liveUntil: -Infinity };
    const isOld = () =>
      this.#records.get(tag) === record ? this.#isInDoubt(record) : now() >= record.liveUntil;
    const whyOld = () => this.#freshness.whyOld(record.owner) ?? UNCONFIRMED;
    this.#records.set(tag, record);
    this.objects.set(tag, {
      attributes: record.attributes,
      ...record.details,
      get stale() {
        return record.stale || isOld();
      },
      get reason() {
        return record.stale ? record.reason : isOld() ? whyOld() : null;
      },
    });
  }

  // After a break, any object may have changed until the gateway has sent it again or has caught up.
  #isInDoubt({ breaks, owner }) {
    return (this.#isResyncing && breaks < this.#breaks) || this.#freshness.whyOld(owner) !== null;
  }
}

// An object's revision, owner and times after an event with this `state`. That has the `times` of
// all its `attributes`, or the times of only those that the event has `written`, or neither.
function updatedDetails(old, state, attributes, written) {
  if (state?.revision === undefined) return old;
  const datesOf = (times, names) =>
    Array.isArray(times)
      ? times.map(([name, time]) => [name, new Date(time)])
      : Object.keys(names).map((name) => [name, new Date(times)]);
  if (state.written === undefined) {
    return { revision: state.revision, owner: state.owner, times: Object.fromEntries(datesOf(state.times, attributes)) };
  }
  const isKept = ([name]) => Object.hasOwn(attributes, name) && !Object.hasOwn(written, name);
  const times = [...Object.entries(old.times).filter(isKept), ...datesOf(state.written, written)];
  return { revision: state.revision, owner: old.owner, times: Object.fromEntries(times) };
}

function namesOnlyIn(old, attributes) {
  return Object.keys(old).filter((name) => !Object.hasOwn(attributes, name));
}

// Compares the gateway's last report for one watch with the clock. A report says when the values
// will be a lease old: one time for all of them, and earlier times for the hosts and owners that
// are late. An `owner` is the list of ids by which a report can name an object's host or owner.
class WatchFreshness {
  hasExpired = false; // As of the last review, like the next two.
  #lacksCoverage = false; // A late host may have objects that the watch lacks.
  #overdue = new Set(); // The ids that are a lease behind.

  #port;
  #report = null; // In our time. Null while the watch is not open.

  constructor(port) {
    this.#port = port;
  }

  take({ expires, complete_until, late }) {
    // Each time is taken one check early, so that the events come within the lease too.
    const earlyMs = Math.min(CHECK_MS, this.#port.leaseMs() / 30);
    const ours = (seconds) => this.#port.ourTime(seconds) - earlyMs;
    this.#report = {
      expires: ours(expires),
      completeUntil: ours(complete_until),
      late: new Map(late.map((one) => [one.id, { ...one, expires: ours(one.expires) }])),
    };
  }

  clear() {
    [this.#report, this.hasExpired, this.#overdue] = [null, false, new Set()];
  }

  // Why the objects of this owner are stale at this moment, or null.
  whyOld(owner) {
    const [time, report] = [now(), this.#report];
    if (!report || this.hasExpired || time >= report.expires) return TOO_OLD;
    for (const id of owner) {
      const late = report.late.get(id);
      if (late && (this.#overdue.has(id) || time >= late.expires)) return late.reason;
    }
    return null;
  }

  // The hosts that are a lease behind at this moment.
  lateHosts() {
    const [time, report] = [now(), this.#report];
    if (!report) return [];
    return [...report.late.values()].filter((one) => one.host && time >= one.expires).map((one) => one.host);
  }

  expiryOf(owner) {
    const { expires, late } = this.#report;
    return Math.min(expires, ...owner.map((id) => late.get(id)?.expires ?? Infinity));
  }

  // Whether the watch has, at this moment, every object that was created a lease ago or earlier.
  coversDomain() {
    return !this.hasExpired && !this.#lacksCoverage && now() < this.#report.completeUntil;
  }

  // Returns what has changed since the last review.
  review() {
    if (!this.#report) return {};
    const [hadExpired, before] = [this.hasExpired, this.#overdue];
    this.hasExpired = this.#isPast(this.#report.expires, hadExpired);
    this.#overdue = new Set();
    for (const [id, { expires }] of this.#report.late) {
      if (this.#isPast(expires, before.has(id))) this.#overdue.add(id);
    }
    return {
      expiry: this.hasExpired !== hadExpired,
      owners: this.#overdue.size !== before.size || [...before].some((id) => !this.#overdue.has(id)),
      coverage: this.reviewCoverage(),
    };
  }

  reviewCoverage() {
    const before = this.#lacksCoverage;
    this.#lacksCoverage = this.#isPast(this.#report.completeUntil, before);
    return this.#lacksCoverage !== before;
  }

  #isPast(time, wasPast) {
    return now() >= time - (wasPast ? RECOVERED * this.#port.leaseMs() : 0);
  }
}

function nothing() {}

let sleptMs = 0;
let wallLeadMs = Date.now() - performance.now();

// The clock of the lease, in milliseconds. performance.now() may stop while the machine sleeps, and
// Date.now() may be set. So whatever the wall clock gains counts as time asleep, and what it loses
// is ignored: setting it can make values seem older, but never fresher.
function now() {
  const ticks = performance.now();
  const gainMs = Date.now() - ticks - wallLeadMs;
  if (Math.abs(gainMs) > CLOCK_JITTER_MS) {
    sleptMs += Math.max(0, gainMs);
    wallLeadMs += gainMs;
  }
  return ticks + sleptMs;
}

function guarded(callback, argument) {
  try {
    callback?.(argument);
  } catch (error) {
    reportError(error);
  }
}

// Values that JSON lacks travel as an object with one of these keys.
const TAGS = ["$bytes", "$time", "$float", "$dict", "$ref", "$idl"];
const FLOATS = { nan: NaN, inf: Infinity, "-inf": -Infinity };
const ESCAPE_QUOTE_OR_NUMBER = /\\.|"|-?\d[\d.e+-]*/g;

export function parseJson(text) {
  if (/[[ ]-?\d{16,}[,\]}]/.test(text)) {
    // JSON.parse would round these. No real $float holds digits, so it can carry them past it.
    let inString = false;
    text = text.replace(ESCAPE_QUOTE_OR_NUMBER, (word) => {
      if (word === '"') inString = !inString;
      const isLarge = !inString && /^-?\d+$/.test(word) && !Number.isSafeInteger(+word);
      return isLarge ? `{"$float":"${word}"}` : word;
    });
  }
  return text.includes('"$') ? untagged(JSON.parse(text)) : JSON.parse(text);
}

function untagged(value) {
  if (Array.isArray(value)) return value.map(untagged);
  if (value === null || typeof value !== "object") return value;
  const tag = tagOf(value);
  if (tag === "$bytes") return Uint8Array.from(atob(value[tag]), (one) => one.charCodeAt(0));
  if (tag === "$time") return timeOf(value[tag]);
  if (tag === "$float") return FLOATS[value[tag]] ?? BigInt(value[tag]);
  const entries = Object.entries(tag === "$dict" ? value[tag] : value);
  return Object.fromEntries(entries.map(([key, item]) => [key, untagged(item)]));
}

// Date cannot read an offset with seconds, which zones had long ago.
function timeOf(text) {
  const [, rest, sign, seconds] = /^(.*([-+])\d\d:\d\d):(\d\d)$/.exec(text) ?? [text, text, "+", 0];
  return new Date(Date.parse(rest) - `${sign}${seconds}` * 1000);
}

// `undefined` would be sent as null, but usually comes from a misspelt property name.
function refuseUndefined(what, values) {
  for (const [name, value] of Object.entries(values ?? {})) {
    if (value === undefined) throw new TypeError(`${what}: ${name} is undefined. For no value, give null`);
  }
}

function tagOf(object) {
  const keys = Object.keys(object);
  return keys.length === 1 && TAGS.includes(keys[0]) ? keys[0] : null;
}

function encode(value) {
  if (value === null || value === undefined) return "null";
  if (typeof value === "bigint") return String(value);
  if (typeof value === "number" && !Number.isFinite(value)) {
    return `{"$float":"${Object.keys(FLOATS).find((key) => Object.is(FLOATS[key], value))}"}`;
  }
  if (typeof value === "number" && !Number.isSafeInteger(value)) return value.toExponential();
  if (["string", "number", "boolean"].includes(typeof value)) return JSON.stringify(value);
  if (Array.isArray(value)) return `[${Array.from(value, encode).join()}]`;
  if (value instanceof Date) return `{"$time":"${value.toISOString()}"}`;
  if (value instanceof Uint8Array) {
    return `{"$bytes":"${btoa(Array.from(value, (byte) => String.fromCharCode(byte)).join(""))}"}`;
  }
  if (![Object.prototype, null].includes(Object.getPrototypeOf(value))) {
    throw new TypeError(`a ${value.constructor?.name} cannot be sent on the bus`);
  }
  const items = Object.entries(value).map(([key, item]) => `${encode(key)}:${encode(item)}`);
  const isMistakable = ![null, "$ref", "$idl"].includes(tagOf(value));
  return isMistakable ? `{"$dict":{${items.join()}}}` : `{${items.join()}}`;
}
