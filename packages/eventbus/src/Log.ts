import type { EvaError, EventId, Receipt, TopicPattern } from "@evabus/core"
import * as Context from "effect/Context"
import type * as Deferred from "effect/Deferred"
import type * as Effect from "effect/Effect"
import type * as Stream from "effect/Stream"
import type { Peers } from "./Cluster.ts"
import type { Draft, Entry } from "./Entry.ts"
import type { Database } from "./store/Database.ts"
import type { Attachment, Outcome } from "./write/Batch.ts"
import type { Change, Write } from "./write/Commit.ts"
import type { Participant } from "./write/Writer.ts"

/**
 * The `EventLog` service. To wrap it, spread it or one of its parts and override functions. Spreading `writer` would
 * copy its changing fields once, so inherit from it instead: `Object.setPrototypeOf({ record }, log.writer)`. The
 * functions of the original do not call a wrapper's, so override `commit` and `submit` too to see every change.
 */
export interface Log {
  /** For reading a package's own tables. All writing goes through the writer. */
  readonly database: Database["Service"]
  readonly writer: LogWriter
  readonly reader: LogReader
  readonly followers: LogFollowers
  readonly keyValue: KeyValueReader & {
    /** Has the next commit merge the journal into the tables, full or not. */
    mergeNext(this: void): void
  }
  readonly peers: Peers
  readonly scrubber: Scrubber
  /** The write that takes `entries` out of the key index, for the commit that deletes them. */
  unindex(this: void, entries: ReadonlyArray<Entry>): Write
  /** By topic or pattern, the newest `seq` that retention has deleted. */
  readonly floors: Map<TopicPattern, number>
  /** `writer.append`, as an Effect. */
  append(this: void, events: ReadonlyArray<Draft>): Effect.Effect<ReadonlyArray<Receipt>, EvaError>
  /** `writer.record`, as an Effect. */
  commit(this: void, change: Change): Effect.Effect<ReadonlyArray<Receipt>, EvaError>
  /** `writer.record`, as a Promise. */
  submit(this: void, change: Change): Promise<ReadonlyArray<Receipt>>
  /** Makes a commit of whatever has been recorded, even if that is nothing, and waits for it. */
  readonly flush: Effect.Effect<void, EvaError>
  /** Runs `work`, which reads and then commits, while no other process runs work of that name. */
  exclusively<A>(this: void, name: string, work: Effect.Effect<A, EvaError>): Effect.Effect<A, EvaError>
  /** Waits until all that the runtime has recorded so far is on disk. It fails once the log has stopped. */
  readonly synced: Effect.Effect<void, EvaError>
  /** `synced`, for a reader: it gives up as soon as the store fails, since what is on disk can still be shown. */
  readonly upToDate: Effect.Effect<void>
}

/** A process's one writer. All that is submitted during a turn of the event loop shares one synced commit. */
export interface LogWriter {
  /** The `seq` of the newest synced event that this process has seen. */
  readonly head: number
  /** Takes in what other processes have stored so far, and gives the head. */
  readonly level: Effect.Effect<number, EvaError>
  /** Whether everything that was submitted is synced. */
  readonly idle: boolean
  /** Why commits fail, while they do. */
  readonly storageError: EvaError | undefined
  /** Why a sender would be refused right now. */
  readonly refusal: EvaError | undefined
  /** Completed, with the reason, once nothing more can be stored. */
  readonly stopped: Deferred.Deferred<EvaError>
  /** Add to this set to take part in every commit. */
  readonly participants: Set<Participant>
  /** Set once the runtime has started. Until then, damage fails all that waits for a commit, and so fails the start. */
  staysOpenOnDamage: boolean
  /** Stores a sender's events, all or none. A full queue or a failing store refuses them: try again with the same IDs. */
  append(this: void, events: ReadonlyArray<Draft>, done: (outcome: Outcome) => void, attachment?: Attachment): void
  /**
   * Stores the runtime's own work, in the order of the calls, however many tries that takes. An event whose ID is taken
   * is dropped. `done` gets an error only when the log has stopped. If `change` throws, so does this.
   */
  record(this: void, change?: Change, done?: (outcome: Outcome) => void): void
}

/** Which events a reader wants. An event must pass every field that is given. */
export interface Filter {
  /** Judges an event by its envelope. A large payload is loaded only after this accepts it. */
  readonly where?: ((entry: Entry) => boolean) | undefined
  /** Only the events with this key, on any topic, found by index. A page's `limit` then counts only those. */
  readonly key?: string | undefined
  /** Only the events with this key under the streams' topic prefix, found by index. */
  readonly stream?: string | undefined
  /** Only this tenant's events. SQL skips the others. */
  readonly tenant?: string | undefined
  /** Only topics that start with this text, which is whole segments. SQL skips the others. */
  readonly topicPrefix?: string | undefined
  /** Says that `where` accepts only events on these patterns or with this target, so that SQL can skip most others. */
  readonly within?: { readonly patterns: ReadonlyArray<TopicPattern>; readonly target?: string } | undefined
  /** Ends the page at this `seq`, or sooner. It must be past the page's start. */
  readonly upTo?: number | undefined
  /** The error for a follower at `after`, if events that it wants past there have been deleted. */
  readonly gap?: ((after: number) => EvaError | undefined) | undefined
}

/** What one bounded read found. The next read starts after `through`. */
export interface Page {
  readonly entries: ReadonlyArray<Entry>
  readonly through: number
}

/** Reads synced events. No function holds more than a page of them: about 1,024 events or 4 MiB. */
export interface LogReader {
  /** Those of the next `limit` events past `after` that `filter` accepts. A page may be empty and still not reach the head. */
  page(this: void, after: number, filter: Filter, limit?: number): Effect.Effect<Page, EvaError>
  /** Those of a tenant's next `limit` events that `where` accepts, found by index. */
  ofTenant(
    this: void,
    tenant: string,
    after: number,
    where: Filter["where"],
    limit: number,
  ): Effect.Effect<Page, EvaError>
  /** The tenants that may have events `within` a short stretch past `after`, and where. Those without one count as "". */
  tenantsIn(
    this: void,
    after: number,
    end: number,
    within: Filter["within"],
  ): Effect.Effect<{ found: ReadonlyMap<string, { first: number; last: number }>; through: number }, EvaError>
  /** The events at `seqs`, which ascend: as many from the front as fit in a page. Deleted events are left out. */
  at(this: void, seqs: ReadonlyArray<number>): Effect.Effect<ReadonlyArray<Entry>, EvaError>
  /** The event with this ID: one that the log made, or one that `scope` chose. The runtime is the default scope. */
  find(this: void, id: EventId, scope?: string): Effect.Effect<Entry | undefined, EvaError>
  /** Where `find` would look for each of these IDs of the runtime's. The event there may have been deleted. */
  locate(this: void, ids: ReadonlyArray<EventId>): Effect.Effect<ReadonlyArray<number | undefined>, EvaError>
  /** The oldest event that holds this ID, whoever chose it, or whoever in `tenant` did. */
  findInAnyScope(this: void, id: EventId, tenant?: string): Effect.Effect<Entry | undefined, EvaError>
  /** The events of `member`'s causal tree that are past `after`, in order and without the root, found by index. */
  descendants(this: void, member: Entry, after: number): Stream.Stream<Entry, EvaError>
  /** The events past `after` whose key or correlation is one of `names`, in order, found by index. */
  related(this: void, after: number, names: ReadonlyArray<string>): Stream.Stream<Entry, EvaError>
  /**
   * The newest `seq`s between `after` and `before` that the index has for `key`, descending. Some are other events'. Go on
   * before `next`.
   */
  candidatesBefore(
    this: void,
    key: string,
    after: number,
    before: number,
  ): Effect.Effect<{ seqs: Array<number>; next: number }, EvaError>
  /** A page of the events below `before`, newest first, with their sizes and no payloads. Go on before `next`. */
  envelopesBefore(
    this: void,
    before: number,
    filter: Pick<Filter, "key" | "tenant"> & { readonly topicPrefix: string; readonly until?: number | undefined },
  ): Effect.Effect<{ found: Array<{ entry: Entry; size: number }>; next: number }, EvaError>
  /** Drops the newest events from memory. Call it when another process may have deleted some. */
  forgetRecent(this: void): void
}

/** Streams of the log. A follower holds only its position and one page, so one that stops reading slows nobody. */
export interface LogFollowers {
  /** Events past `after`: up to the present head, or with `follow`, until the log stops, which is an error. */
  stream(this: void, after: number, filter: Filter, follow: boolean): Stream.Stream<Entry, EvaError>
  /** The events past `after`, up to `end`. */
  range(this: void, after: number, end: number, filter: Filter): Stream.Stream<Entry, EvaError>
}

/** Reads text-to-text tables, one for each namespace. They are written through a commit. */
export interface KeyValueReader {
  /** The latest value, synced or not: null if there is none, and undefined if only `read` can tell. */
  peek(this: void, namespace: string, id: string): string | null | undefined
  /** The values of `ids`. `latest` sees writes that are not yet synced; `synced` is what may be shown to anyone. */
  read(
    this: void,
    namespace: string,
    ids: ReadonlyArray<string>,
    view: "latest" | "synced",
  ): Effect.Effect<Array<string | null>, EvaError>
  /** The IDs of synced entries that the table may not have yet. A query of the table must add these. */
  unmerged(this: void, namespace: string): IteratorObject<string>
}

/** The log's key-value tables, for code that needs nothing else of the log. */
export class KeyValue extends Context.Service<KeyValue, KeyValueReader>()("evabus/KeyValue") {}

/** Overwrites the last copies of deleted rows in a store that is a file. */
export interface Scrubber {
  /** Add these to a commit that deletes something. A scrub follows in the background, after a restart if need be. */
  readonly request: ReadonlyArray<Write>
  /** Scrubs now, and says whether the file is clean. It waits for a bounded time, and the scrub goes on after that. */
  readonly flush: Effect.Effect<boolean>
}
