import { decodeJson, EvaError, expectSync, invalid, type Json } from "@evabus/core"
import { retryStorage, type Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { attempt, type KernelService } from "../Kernel.ts"
import { STATES } from "../Tables.ts"

export interface StateSpec {
  readonly actor: string
  readonly initial: string
  readonly version: number
  readonly migrate: ((state: unknown, fromVersion: number) => unknown) | undefined
}

/** One actor's state, by key. It is kept as text, so each attempt gets a copy that a throw simply discards. */
export class States {
  readonly #kernel: KernelService
  readonly #spec: StateSpec
  readonly #prefix: string
  #wanted: Array<{ readonly id: string; readonly use: (stored: string | null) => void }> = []

  constructor(kernel: KernelService, spec: StateSpec) {
    this.#kernel = kernel
    this.#spec = spec
    this.#prefix = `${spec.version} `
  }

  /** Calls `use` with the key's latest stored text: at once if it is in memory, or else after one shared read. */
  load(key: string, use: (stored: string | null) => void): void {
    const id = this.#id(key)
    const stored = this.#kernel.host.log.keyValue.peek(STATES, id)
    if (stored !== undefined) return use(stored)
    if (this.#wanted.push({ id, use }) === 1) queueMicrotask(() => this.#fetch())
  }

  decode(stored: string | null): unknown {
    const { actor, initial, version, migrate } = this.#spec
    if (stored === null) return decodeJson(initial)
    if (stored.startsWith(this.#prefix)) return decodeJson(stored.slice(this.#prefix.length))
    const from = Number.parseInt(stored)
    if (from < version && migrate) {
      const migrated = expectSync("migrate", migrate(decodeJson(stored.slice(stored.indexOf(" "))), from))
      if (migrated === undefined) throw invalid(`migrate of ${actor} must return the new state, and returned nothing.`)
      return decodeJson(this.#kernel.intake.json("What migrate returned", migrated))
    }
    const message = `This state of ${actor} has version ${from}, and the code has ${version}. Deploy the newer code.`
    throw new EvaError({ kind: "conflict", message })
  }

  /** The write that saves `state`, unless it is what was `stored`. */
  save(key: string, stored: string | null, state: unknown): Write | undefined {
    if (state === undefined)
      throw new EvaError({ kind: "invalid_argument", message: "The state cannot be undefined. Use null." })
    const value = this.#prefix + this.#kernel.intake.json("The state", state)
    return value === stored ? undefined : { namespace: STATES, id: this.#id(key), value }
  }

  /** The key's state, once what its handlers have done so far is synced. */
  read(key: string): Effect.Effect<Json, EvaError> {
    const { upToDate, keyValue } = this.#kernel.host.log
    return Effect.flatMap(Effect.andThen(upToDate, keyValue.read(STATES, [this.#id(key)], "synced")), ([stored]) =>
      attempt(() => decodeJson(this.#kernel.intake.json("The state", this.decode(stored ?? null)))),
    )
  }

  #id(key: string): string {
    return `${this.#spec.actor} ${key}`
  }

  #fetch(): void {
    const { log, fork } = this.#kernel.host
    const wanted = this.#wanted
    this.#wanted = []
    const read = retryStorage(
      log.keyValue.read(
        STATES,
        wanted.map(({ id }) => id),
        "latest",
      ),
    )
    fork(
      Effect.map(read, (values) =>
        queueMicrotask(() => wanted.forEach(({ use }, index) => use(values[index] ?? null))),
      ),
    )
  }
}
