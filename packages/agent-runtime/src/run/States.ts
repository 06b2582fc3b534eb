import { attempt, conflict, decodeJson, encodeJson, type EvaError, expectSync, invalid, type Json } from "@evabus/core"
import { type Commit, EventLog, KeyValue, retryStorage } from "@evabus/eventbus"
import { Executor } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { STATES } from "../Tables.ts"

export interface StateSpec {
  readonly actor: string
  readonly initial: string
  readonly version: number
  readonly maxBytes: number
  readonly migrate: ((state: unknown, fromVersion: number) => unknown) | undefined
}

/** A stored state as the present code has it. */
export const decodeState = (spec: StateSpec, stored: string | null, prefix = `${spec.version} `): Json => {
  const { actor, initial, version, migrate } = spec
  if (stored === null) return decodeJson(initial)
  if (stored.startsWith(prefix)) return decodeJson(stored.slice(prefix.length))
  const from = Number.parseInt(stored)
  if (from < version && migrate) {
    const migrated = expectSync("migrate", migrate(decodeJson(stored.slice(stored.indexOf(" "))), from))
    if (migrated === undefined) throw invalid(`migrate of ${actor} must return the new state, and returned nothing.`)
    return decodeJson(encodeJson("What migrate returned", migrated, spec.maxBytes))
  }
  const message = `This state of ${actor} has version ${from}, and the code has ${version}. Deploy the newer code.`
  throw conflict(message)
}

/** One actor's state, by key. It is kept as text, so each attempt gets a copy that a throw simply discards. */
export class States {
  readonly #keyValue: KeyValue["Service"]
  readonly #executor: Executor["Service"]
  readonly #spec: StateSpec
  readonly #prefix: string
  #wanted: Array<{ readonly id: string; readonly use: (stored: string | null) => void }> = []

  private constructor(keyValue: KeyValue["Service"], executor: Executor["Service"], spec: StateSpec) {
    this.#keyValue = keyValue
    this.#executor = executor
    this.#spec = spec
    this.#prefix = `${spec.version} `
  }

  static make(spec: StateSpec): Effect.Effect<States, never, KeyValue | Executor> {
    return KeyValue.use((keyValue) => Executor.useSync((executor) => new States(keyValue, executor, spec)))
  }

  /** Calls `use` with the key's latest stored text: at once if it is in memory, or else after one shared read. */
  load(key: string, use: (stored: string | null) => void): void {
    const id = this.#id(key)
    const stored = this.#keyValue.peek(STATES, id)
    if (stored !== undefined) return use(stored)
    if (this.#wanted.push({ id, use }) === 1) queueMicrotask(() => this.#fetch())
  }

  decode(stored: string | null): Json {
    return decodeState(this.#spec, stored, this.#prefix)
  }

  /** Saves `state`, unless it is what was `stored`. */
  save(commit: Commit, key: string, stored: string | null, state: unknown): void {
    if (state === undefined) throw invalid("The state cannot be undefined. Use null.")
    const value = this.#prefix + encodeJson("The state", state, this.#spec.maxBytes)
    if (value !== stored) commit.write({ namespace: STATES, id: this.#id(key), value })
  }

  /** The key's state, once what its handlers have done so far is synced. */
  read(key: string): Effect.Effect<Json, EvaError, EventLog> {
    const synced = EventLog.use(({ upToDate }) =>
      Effect.andThen(upToDate, this.#keyValue.read(STATES, [this.#id(key)], "synced")),
    )
    return Effect.flatMap(synced, ([stored]) => attempt(() => this.decode(stored ?? null)))
  }

  #id(key: string): string {
    return `${this.#spec.actor} ${key}`
  }

  #fetch(): void {
    const wanted = this.#wanted
    this.#wanted = []
    const read = retryStorage(
      this.#keyValue.read(
        STATES,
        wanted.map(({ id }) => id),
        "latest",
      ),
    )
    this.#executor.fork(
      Effect.map(read, (values) =>
        queueMicrotask(() => wanted.forEach(({ use }, index) => use(values[index] ?? null))),
      ),
    )
  }
}
