import { Generation } from "@evabus/agent-runtime"
import type { EvaError } from "@evabus/core"
import { type Commit, EventLog, inCommit, type Log, retryStorage, writing } from "@evabus/eventbus"
import { Executor, Subscriptions } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { resumeDraft, ROOT } from "../Records.ts"
import { waitingTurns } from "../Tables.ts"

/** How much there is for the turns of a line, and when that may change by itself. */
export interface Opening {
  readonly room: number
  readonly changesAt?: number | undefined
}

/** A turn's place in a line. It is woken once there is room for what it `needs`, and is expected to take what it `wants`. */
export interface Ticket {
  readonly line: string
  /** The lowest goes first. */
  readonly place: number
  readonly needs: number
  readonly wants: number
  /** For a line that waits for something in this process's memory. Only this process wakes its turns. */
  readonly opening?: (() => Opening) | undefined
}

/** Gives the opening of a line that waits for something in the store, or undefined for any other line. */
export type StoredOpenings = (line: string) => Effect.Effect<Opening, EvaError> | undefined

type Row = [
  session: string,
  agent: string,
  key: string,
  tenant: string | null,
  place: number,
  needs: number,
  wants: number,
]

/** A turn that was woken may not take its room, so the line is looked at again. Also keeps a long line from waking at once. */
const ROUND_MILLIS = 100
const MAX_TURNS_PER_ROUND = 256
/** A node may die between making room and waking turns, or leave its sessions to another. */
const SWEEP_MILLIS = 10_000
/** What such a line waited for is gone with another process's memory, so each of its turns must look for itself. */
const UNKNOWN: Opening = { room: MAX_TURNS_PER_ROUND }

/**
 * The turns that wait for a provider or a budget, in stored lines. A turn is suspended, and costs nothing until its line
 * has room and publishes a resume event for it. Waking one too soon is harmless: it looks, and joins the line again.
 */
export class WaitingTurns {
  static readonly shared: Effect.Effect<
    WaitingTurns,
    never,
    EventLog | Executor | Generation | Subscriptions | Scope.Scope
  > = Effect.flatMap(
    Effect.all([EventLog, Executor, Generation, Subscriptions]),
    ([log, executor, { share }, { owns }]) => share("waiting turns", () => new WaitingTurns(log, executor, owns)),
  )

  readonly stored = new Set<StoredOpenings>()
  readonly #log: Log
  readonly #executor: Executor["Service"]
  readonly #owns: (key: string) => boolean
  readonly #local = new Map<string, () => Opening>()
  /** The lines that are being looked at, and whether something has changed since that began. */
  readonly #looking = new Map<string, boolean>()
  readonly #alarms = new Map<string, () => void>()

  constructor(log: Log, executor: Executor["Service"], owns: (key: string) => boolean) {
    this.#log = log
    this.#executor = executor
    this.#owns = owns
    if (log.database.dialect === "postgres") executor.fork(Effect.forever(Effect.delay(this.#sweep, SWEEP_MILLIS)))
  }

  /** `commit` must be the one that suspends the turn, so that no resume event comes too early for it. */
  join(
    commit: Commit,
    turn: { id: string; agent: string; key: string; tenant: string | undefined },
    ticket: Ticket,
  ): void {
    const { line, place, needs, wants, opening } = ticket
    commit.write(waitingTurns.put([turn.id], [turn.agent, turn.key, turn.tenant ?? null, line, place, needs, wants]))
    if (opening) this.#local.set(line, opening)
    // The room may have been made since the turn looked. The microtask lets the commit be submitted first.
    if (!opening || !this.#alarms.has(line)) queueMicrotask(() => this.look(line))
  }

  leave(session: string): void {
    this.#log.writer.record((commit) => commit.write(waitingTurns.remove([session])))
  }

  /** Wakes the turns that a line has room for, once all that has been recorded is synced. */
  look(line: string): void {
    const isLooking = this.#looking.has(line)
    this.#looking.set(line, true)
    if (isLooking) return
    const rounds = Effect.whileLoop({
      while: () => this.#looking.get(line) === true || !this.#looking.delete(line),
      body: () => (this.#looking.set(line, false), retryStorage(this.#round(line))),
      step() {},
    })
    this.#executor.fork(rounds)
  }

  /** Has the turns of one agent, or of all, look again. Their code may now have other budgets, models or prices. */
  reconsider(agent?: string): Effect.Effect<void, EvaError> {
    const { database, commit } = this.#log
    const [where, parameters] = agent === undefined ? ["", []] : ["WHERE agent = ?", [agent]]
    const reset = Effect.asVoid(database.rows(`UPDATE waiting_turns SET needs = 0, wants = 0 ${where}`, parameters))
    return Effect.flatMap(
      retryStorage(database.rows(`SELECT 1 FROM waiting_turns ${where} LIMIT 1`, parameters)),
      (any) => (any.length === 0 ? Effect.void : Effect.andThen(commit(writing(inCommit(reset))), this.#sweep)),
    )
  }

  readonly #sweep: Effect.Effect<void, EvaError> = Effect.suspend(() =>
    Effect.map(retryStorage(this.#log.database.rows<[string]>("SELECT DISTINCT line FROM waiting_turns")), (rows) => {
      for (const [line] of rows) this.look(line)
    }),
  )

  readonly #round = Effect.fnUntraced({ self: this }, function* (line: string): Effect.fn.Return<void, EvaError> {
    const { database, synced, writer } = this.#log
    yield* synced
    this.#alarms.get(line)?.()
    this.#alarms.delete(line)
    const any = yield* database.rows("SELECT 1 FROM waiting_turns WHERE line = ? LIMIT 1", [line])
    // The opening stays for a turn whose row is not synced yet.
    if (any.length === 0 && !this.#looking.get(line)) this.#local.delete(line)
    if (any.length === 0) return

    const stored = this.stored
      .values()
      .map((openings) => openings(line))
      .find(Boolean)
    const { room, changesAt } = stored ? yield* stored : (this.#local.get(line)?.() ?? UNKNOWN)
    const woken = yield* this.#choose(line, room, stored !== undefined)
    if (woken.length > 0)
      writer.record((commit) => {
        for (const [id, agent, , tenant] of woken) {
          commit.publish(resumeDraft({ agent, id, tenant: tenant ?? undefined }, ROOT))
          commit.write(waitingTurns.remove([id]))
        }
      })
    const next = woken.length > 0 ? this.#executor.now() + ROUND_MILLIS : changesAt
    if (next !== undefined)
      this.#alarms.set(
        line,
        this.#executor.after(next - this.#executor.now(), () => this.look(line)),
      )
  })

  readonly #choose = Effect.fnUntraced(
    { self: this },
    function* (line: string, room: number, ofAnyNode: boolean): Effect.fn.Return<Array<Row>, EvaError> {
      const sql = `SELECT session, agent, key, tenant, place, needs, wants FROM waiting_turns
        WHERE line = ? AND (place, session) > (?, ?) AND needs <= ? ORDER BY place, session LIMIT ${MAX_TURNS_PER_ROUND}`
      const chosen: Array<Row> = []
      let [left, after]: [number, [number, string]] = [Math.max(room, 0), [Number.MIN_SAFE_INTEGER, ""]]
      while (left >= 0 && chosen.length < MAX_TURNS_PER_ROUND) {
        const rows: ReadonlyArray<Row> = yield* this.#log.database.rows<Row>(sql, [line, ...after, left])
        for (const row of rows) {
          const [session, , key, , place, needs, wants] = row
          after = [place, session]
          if (needs > Math.max(left, 0) || !(ofAnyNode || this.#owns(key))) continue
          chosen.push(row)
          left -= wants
        }
        if (rows.length < MAX_TURNS_PER_ROUND) break
      }
      return chosen
    },
  )
}
