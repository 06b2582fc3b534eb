import { conflict, decodeJson, encodeJson, EvaError, invalid, parseCount, parseFields, quote } from "@evabus/core"
import { canonicalJson } from "@evabus/scheduler"
import { oneOf } from "../define/Checks.ts"
import type { MapOptions } from "../define/Workflow.ts"
import { derivedId, type EntryOfKind } from "../journal/Entry.ts"
import type { JournalRows, Row } from "../journal/Journals.ts"
import { storedFailure } from "../journal/Failures.ts"
import { mapScope } from "./RunJournal.ts"
import type { Scope } from "./Scope.ts"
import type { Call } from "./Views.ts"

const DEFAULT_CONCURRENCY = 16
const MAX_ITEMS_BYTES = 64 * 1024 * 1024
/** Items that await nothing would otherwise hold the event loop, and fill one commit, until the last. */
const MAX_ITEMS_PER_COMMIT = 1024
const MAX_NAMED_FAILURES = 100

/** Runs one item's code in its scope. */
export type ItemCode = (scope: Scope, item: unknown, index: number) => Promise<unknown>

const hasFailed = ({ entry }: Row): boolean => entry._tag === "Item" && entry.state === "failed"

/** One call of `ctx.map`. */
class Mapping {
  readonly outcomes: JournalRows
  readonly #scope: Scope
  readonly #items: ReadonlyArray<unknown>
  readonly #code: ItemCode
  /** The scope's time at the call. It moves on while items wait for their turn, and differently on a replay. */
  readonly #time: number
  #next = 0

  constructor(scope: Scope, name: string, items: ReadonlyArray<unknown>, code: ItemCode) {
    this.#scope = scope
    this.#items = items
    this.#code = code
    this.#time = scope.journal.time
    this.outcomes = scope.run.journal.rowsOf(mapScope(scope.id, name))
    // A finished item's code is replayed only if its steps must be undone, to get their `undo` functions.
    const toUndo = [...this.outcomes.byName].filter(([, { entry }]) => entry._tag === "Item" && entry.hasUndo)
    if (toUndo.length === 0) return
    scope.markUndoable()
    scope.run.undos.beforeUndoing(() =>
      toUndo.forEach(([index]) => void this.#start(Number(index)).result.catch(() => {})),
    )
  }

  /** Runs the items that have no outcome. */
  async run(concurrency: number): Promise<void> {
    const { run } = this.#scope
    const workers = Math.min(this.#items.length, this.#scope.isOpen ? concurrency : Infinity)
    const work = async (): Promise<void> => {
      while (this.#next < this.#items.length && !this.#scope.ended) {
        const index = this.#next++
        // A cancelled run begins no item, but those that have begun must hear of the cancellation.
        const mayRun = (this.#scope.isOpen && !run.cancellation) || run.journal.scopes.has(this.#idOf(index))
        if (this.outcomes.byName.has(String(index)) || !mayRun) continue
        if (index % MAX_ITEMS_PER_COMMIT === MAX_ITEMS_PER_COMMIT - 1)
          await run.activity.during(run.workflow.log.submit(() => {}))
        await this.#runItem(index)
      }
    }
    await Promise.all(Array.from({ length: workers }, work))
  }

  #idOf(index: number): string {
    return `${this.outcomes.run.scope}/${index}`
  }

  #start(index: number): { readonly item: Scope; readonly result: Promise<unknown> } {
    const item = this.#scope.open(this.#idOf(index), this.#time)
    return { item, result: item.enter(() => this.#code(item, this.#items[index], index)) }
  }

  async #runItem(index: number): Promise<void> {
    const { run, journal } = this.#scope
    const { generation, failures } = run.workflow
    const { item, result } = this.#start(index)
    let outcome: [Pick<EntryOfKind<"Item">, "state" | "reopen">, string | null]
    try {
      const output = await Promise.race([result, item.abandoned])
      outcome = [{ state: "done" }, output === undefined ? null : generation.intake.json("An item's output", output)]
    } catch (thrown) {
      outcome = [{ state: "failed", reopen: item.failedOn(thrown) }, failures.encode(thrown)]
    }
    const counts = item.isOpen && !item.hasHeardOfCancellation
    item.end()
    if (!counts) return
    const [fields, text] = outcome
    const taken = run.journal.takenIn(item.id)
    const entry = {
      _tag: "Item",
      ...fields,
      hasUndo: item.hasUndo || undefined,
      taken: taken.length > 0 ? taken : undefined,
    } as const
    const cleared = fields.state === "done" && !item.hasUndo ? run.journal.clearItem(item.id) : []
    journal.write([...cleared, ...this.outcomes.put(String(index), entry, text)])
  }
}

/** The error of a map with failed items. It is worth another try if any of theirs is. */
const mapError = (name: string, rows: ReadonlyArray<Row>): EvaError | undefined => {
  const failed = rows.flatMap((row, index) => (hasFailed(row) ? [{ index, error: storedFailure(row.result!) }] : []))
  const [first] = failed
  if (!first) return undefined
  return new EvaError({
    kind: first.error.kind === "cancelled" ? "internal" : first.error.kind,
    message: `${failed.length} of the ${rows.length} items of ${quote(name)} failed. Item ${first.index}: ${first.error.message}`,
    retryable: failed.some(({ error }) => error.retryable),
    cause: first.error.cause,
    context: { failedItems: failed.slice(0, MAX_NAMED_FAILURES).map(({ index }) => index) },
  })
}

/** Outcomes are found by index, so other items than the recorded ones could get each other's. */
const expectSameItems = (
  { journal }: Scope,
  name: string,
  recorded: EntryOfKind<"Map">,
  now: EntryOfKind<"Map">,
): void => {
  if (recorded.input === now.input) return
  const isSameLength = recorded.total === now.total
  const advice = isSameLength
    ? "If they are the same items in the same order, retry this dead letter."
    : `There were ${recorded.total}, and there are ${now.total}. Put the old code back and retry this dead letter, or cancel the run.`
  const message = `The items of ${quote(name)} differ from those on record. Work them out from the event or in a step. ${advice}`
  journal.refuse(conflict(message), isSameLength ? journal.rows.put(name, { ...recorded, input: now.input }) : [])
}

/** `ctx.map`. */
export const runMap = async (
  scope: Scope,
  call: Call,
  label: string,
  given: unknown,
  code: ItemCode,
  options: MapOptions = {},
): Promise<Array<unknown>> => {
  const { concurrency, settle } = parseFields("The options of map", options, {
    concurrency: (count = DEFAULT_CONCURRENCY) => parseCount("concurrency", count),
    settle: (value = false) => oneOf("settle", value, [true, false]),
  })
  if (!Array.isArray(given)) throw invalid("A map takes a name, an array and a function.")
  const { journal, run } = scope
  const items: Array<unknown> = [...given]
  const input = derivedId(canonicalJson(decodeJson(encodeJson("The list of a map's items", items, MAX_ITEMS_BYTES))))
  const found = call.name(label, "Map")
  const name = typeof found === "string" ? found : await found
  const recorded = journal.recorded(name, "Map")
  let entry: EntryOfKind<"Map"> = { _tag: "Map", total: items.length, input }
  if (recorded) expectSameItems(scope, name, recorded, entry)
  else {
    run.expectRoom(items.length)
    journal.write(journal.rows.put(name, entry))
  }

  const mapping = new Mapping(scope, name, items, code)
  if (recorded?.ended) entry = recorded
  else {
    scope.countBlocked(1)
    const place = recorded?.place
    await call.waiting(journal.keeping(place, mapping.run(concurrency)))
    scope.countBlocked(-1)
    run.stopIfAbandoned()
    if (!scope.isOpen) return call.withhold()
    if (mapping.outcomes.byName.size < items.length) throw run.cancellation!
    journal.write(journal.rows.put(name, (entry = { ...entry, place, ended: place ?? journal.nextEnding() })))
  }
  await journal.turn(entry.ended!)

  const rows = items.map((_, index) => mapping.outcomes.byName.get(String(index))!)
  const outputOf = ({ result }: Row): unknown => (result === null ? undefined : decodeJson(result))
  if (settle) {
    return rows.map((row) =>
      hasFailed(row)
        ? { status: "rejected", reason: run.workflow.failures.decode(row.result!) }
        : { status: "fulfilled", value: outputOf(row) },
    )
  }
  const error = mapError(name, rows)
  if (error) throw error
  return rows.map(outputOf)
}
