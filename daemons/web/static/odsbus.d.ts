/** Types for odsbus.js, the odsbus client for browsers. */

/** A whole number beyond 2^53 is a bigint. A CORBA reference is `{ $ref: "IOR:..." }`. */
export type Value =
  | null
  | boolean
  | number
  | bigint
  | string
  | Uint8Array
  | Date
  | Value[]
  | { [key: string]: Value };

export type Attributes = Record<string, Value>;

export interface ConnectOptions {
  /** The gateway, as `https://tower:7590/`. By default the one that served odsbus.js. */
  url?: string;
  /** This page's client name, by which an owner can ask it to confirm. The gateway must allow it. */
  name?: string;
  /** Not needed on a page that the gateway itself has served. */
  token?: string;
  /** Called whenever `connected` or `problem` has changed. */
  onStatus?: (bus: Bus) => void;
}

/** Returns at once. It connects, and reconnects, by itself. */
export function connect(options?: ConnectOptions): Bus;

export interface Bus {
  /** Null until the gateway has given an unnamed page its name. */
  readonly name: string | null;
  /** Whether the gateway and its daemon are both there now. */
  readonly connected: boolean;
  /** Why not, in words for the user; null while connected. */
  readonly problem: string | null;
  domain(name: string): Domain;
  subscribe(pattern: string, callback: (event: SubscriptionEvent) => void): Subscription;
  /** The first servant's reply. Rejects with a BusError. `timeout` is in seconds, by default 5. */
  invoke(subject: string, method: string, args?: Value[], options?: { timeout?: number }): Promise<Value>;
  close(): void;
}

export interface Domain {
  readonly name: string;
  watch(tags: string, callback: (event: WatchEvent) => void, options?: WatchOptions): Watch;
  /** The events of all patterns come in one order, and a batch is whole across them. */
  watch(tags: readonly string[], callback: (event: WatchEvent) => void, options?: WatchOptions): Watch;
  /** Asks the object's owner to apply the changes. Gives the new revision, or rejects with a BusError. */
  edit(tag: string, changes?: Attributes, options?: EditOptions): Promise<Revision>;
}

/** Decimal digits, since a number would be rounded. Only compare two for equality. */
export type Revision = string;

export interface EditOptions {
  /** Unless the object still has this revision, nothing is applied and the error is `Conflict`. */
  ifRevision?: Revision | bigint;
  /** The attributes to take away. */
  remove?: string[];
  /** Seconds, by default 5. */
  timeout?: number;
}

type FilterValue = null | boolean | number | string;

export interface WatchOptions {
  /** The names to show. By default all. */
  attributes?: string[];
  /** Only the objects whose attributes each have that value, one of those values, or one in that range. */
  where?: Record<string, FilterValue | FilterValue[] | { low?: number | string; high?: number | string }>;
  /** By attribute: changes smaller than this are left out. */
  deadband?: Record<string, number>;
  /** Merges changes into at most so many a second for each object. */
  maxRate?: number;
  /** Seconds that the page may be behind before it gets a gap and the present. By default the lease. */
  maxAge?: number;
}

export interface Subscription {
  readonly pattern: string;
  /** Resolves once it is first open: what is published from then on arrives, or a gap does. */
  readonly ready: Promise<void>;
  /** Why it is refused. It is tried again whenever the page reconnects. */
  readonly error: BusError | null;
  close(): void;
}

export interface Watch extends Subscription {
  readonly domain: string;
  /**
   * By tag, as of the last event handed out, or of the end of its batch. An event replaces an entry,
   * and never changes its attributes.
   */
  readonly objects: ReadonlyMap<string, ObjectState>;
  /**
   * Whether `objects` has every object that matches, by the clock at this moment. It is false until
   * the first `synced` event, from each `gap` to the next `synced`, and while a host that has owned
   * objects in this domain is missing or late. The objects of other hosts stay live meanwhile.
   */
  readonly synced: boolean;
  /** The hosts that the last `synced` event named. One is sent whenever they change. */
  readonly missing: readonly string[];
}

export interface ObjectState {
  readonly attributes: Attributes;
  /**
   * False only if these were the owner's values less than a lease ago, by the clock at this moment.
   * So an entry that an event has replaced in `objects` turns stale within a lease.
   */
  readonly stale: boolean;
  /** Why it is stale, in words for the user; null while it is live. */
  readonly reason: string | null;
  /** When each attribute was written, by its owner's clock. */
  readonly times: Readonly<Record<string, Date>>;
  /** For an edit's `ifRevision`. */
  readonly revision: Revision;
  /** The name of the client that owns it, or last did. */
  readonly owner: string | null;
}

export type WatchEvent = (
  | { kind: "created"; tag: string; attributes: Attributes; stale: boolean }
  | { kind: "changed"; tag: string; attributes: Attributes; removed: string[] }
  | { kind: "live"; tag: string; attributes: Attributes }
  | { kind: "stale"; tag: string; reason: string }
  | { kind: "deleted"; tag: string; reason: "deleted" | "expired" | "filtered" }
  | { kind: "synced"; missing: string[] }
  | { kind: "gap"; reason: string }
) & {
  /** True while more events of the same batch follow. `objects` already has all of them. */
  readonly more: boolean;
  /** Tells the owner that this is shown. Does nothing unless the owner named this page. */
  confirm(): void;
};

export type SubscriptionEvent =
  | { kind: "message"; subject: string; value: Value; publisher: string; headers: Attributes; id?: string }
  | { kind: "gap"; reason: string };

export class BusError extends Error {
  /** Only after `Timeout` and `NoDaemon` is it in doubt whether a call ran, or an edit was applied. */
  name:
    | "NotConnected"
    | "NoDaemon"
    | "NoServant"
    | "RemoteError"
    | "Refused"
    | "Conflict"
    | "Timeout"
    | "Closed"
    | "TypeError"
    | "ValueError";
  /** The class of what the servant raised, or of what the owner raised to refuse an edit. */
  type?: string;
  /** Of a Conflict: the object's present revision, if that is known. */
  revision?: Revision;
}

/** Reads the JSON that odsbus's commands print, with its tagged values and large integers. */
export function parseJson(text: string): unknown;
