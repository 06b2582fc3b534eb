import {
  asGiven,
  decodeJson,
  diagnoseSegment,
  encodeJson,
  EvaError,
  ifGiven,
  invalid,
  type JsonObject,
  parseFields,
  parseKey,
  parseMillis,
  parsePattern,
  quote,
  type TopicPattern,
  unknownKeys,
} from "@evabus/core"
import type { Entry } from "@evabus/eventbus"
import * as Predicate from "effect/Predicate"
import { type AnyTopic, isTypedTopic } from "../define/TypedTopic.ts"
import type { SleepOptions } from "../define/Workflow.ts"
import type { EntryOfKind } from "../journal/Entry.ts"
import { ActorEvents } from "../run/ActorEvents.ts"
import type { OpenWait } from "./Arbiter.ts"
import { Feed, type Taker } from "./Feed.ts"
import type { Call, Scope } from "./Scope.ts"
import { type Search, searchId } from "./Taken.ts"

const MAX_WHERE_BYTES = 4096

/** `WaitOptions`, as they arrive. */
export interface GivenWaitOptions extends SleepOptions {
  readonly key?: string | null | undefined
  readonly where?: unknown
  readonly params?: unknown
  readonly timeout?: unknown
}

type WaitEntry = EntryOfKind<"Sleep" | "Wait">

const parseUntil = (what: string, until: unknown, now: number): number => {
  if (!(until instanceof Date)) return now + parseMillis(what, until)
  if (Number.isNaN(until.getTime())) throw invalid(`${what} is an invalid Date.`)
  return Math.max(0, until.getTime())
}

const parseSignal = (signal: unknown): AbortSignal | undefined => {
  if (signal === undefined || signal instanceof AbortSignal) return signal
  throw invalid("signal must be an AbortSignal.")
}

const parseWhere = (where: unknown): JsonObject => {
  if (!Predicate.isObject(where)) throw invalid("where must be an object of the payload's fields and their values.")
  const missing = Object.keys(where).find((field) => where[field] === undefined)
  if (missing !== undefined)
    throw invalid(`where.${missing} is undefined, so it would match any event. Give it a value.`)
  return decodeJson<JsonObject>(encodeJson("where", where, MAX_WHERE_BYTES))
}

const patternOf = (on: string | AnyTopic, params: unknown): TopicPattern => {
  if (params === undefined) return isTypedTopic(on) ? on.pattern : parsePattern(on)
  if (!isTypedTopic(on) || !Predicate.isObject(params))
    throw invalid("params must be an object, and needs a typed topic.")
  const [unknown] = unknownKeys(
    "parameter",
    params,
    Array.from(on.template.matchAll(/\{(\w+)\}/gu), ([, name]) => name!),
  )
  if (unknown) throw invalid(`params of ${quote(on.template)} has an ${unknown}`)
  const fill = (_: string, name: string): string => {
    if (!Object.hasOwn(params, name)) return "*"
    const value = params[name]
    const problem = typeof value === "string" ? diagnoseSegment(value) : "no text"
    if (problem) throw invalid(`params.${name} of ${quote(on.template)} has ${problem}.`)
    return String(value)
  }
  return parsePattern(on.template.replaceAll(/\{(\w+)\}/gu, fill))
}

/** One scope's sleeps and waits for events. */
export class Waits {
  readonly #scope: Scope
  readonly #feeds = new Map<string, Feed>()

  constructor(scope: Scope) {
    this.#scope = scope
  }

  async sleep(call: Call, label: string, time: unknown, options: SleepOptions = {}): Promise<void> {
    const { signal } = parseFields("The options of sleep", options, { signal: parseSignal })
    const { journal } = this.#scope
    const until = parseUntil("A sleep", time, journal.executor.now())
    const name = call.name(label, "Sleep")
    await this.#resolve(call, name, journal.recorded(name, "Sleep") ?? { _tag: "Sleep", until }, signal)
  }

  async waitFor(call: Call, label: string, on: string | AnyTopic, options: GivenWaitOptions = {}): Promise<unknown> {
    const { journal, run } = this.#scope
    const { key, where, params, timeout, signal } = parseFields("The options of waitFor", options, {
      key: (given = call.key) => (given === null ? undefined : parseKey(given)),
      where: ifGiven(parseWhere),
      params: asGiven,
      timeout: ifGiven((given) => parseUntil("timeout", given, journal.executor.now())),
      signal: parseSignal,
    })
    const search = { condition: { pattern: patternOf(on, params), key, where }, isTyped: isTypedTopic(on) }
    const name = call.name(label, "Wait")
    const recorded = journal.recorded(name, "Wait")
    const first = { _tag: "Wait", until: timeout, head: run.workflow.log.writer.head } as const
    // Its deadline is the one on record, and its condition is the one in today's code.
    const isCurrent = recorded && (recorded.ended || searchId(recorded) === searchId(search))
    const entry = isCurrent ? recorded : { ...(recorded ?? first), ...search, searched: undefined }
    const events = new ActorEvents([on])
    const result = await this.#resolve(call, name, entry, signal, {
      label,
      search,
      present: (each) => events.present(each),
    })
    if (result === null) return (call.timedOut(), null)
    try {
      return run.workflow.generation.stamp(events.present(decodeJson<Entry>(result)))
    } catch (thrown) {
      return journal.refuse(EvaError.from(thrown))
    }
  }

  /** Gives the entry's result once it has ended, and it is its turn. */
  async #resolve(
    call: Call,
    name: string,
    entry: WaitEntry,
    signal: AbortSignal | undefined,
    wanted?: Pick<Taker, "label" | "present"> & { readonly search: Search },
  ): Promise<string | null> {
    const { journal } = this.#scope
    if (!entry.ended) await call.waiting(this.#wait(call, name, entry, signal, wanted))
    const {
      entry: { ended },
      result,
    } = journal.rows.byName.get(name)!
    await journal.turn(ended!)
    return result
  }

  /** Resolves once the entry's end is in the journal. */
  #wait(
    call: Call,
    name: string,
    first: WaitEntry,
    signal: AbortSignal | undefined,
    wanted: (Pick<Taker, "label" | "present"> & { readonly search: Search }) | undefined,
  ): Promise<void> {
    const { journal, arbiter, run } = this.#scope
    const { executor, rows } = journal
    const { promise, resolve, reject } = Promise.withResolvers<void>()
    const { until } = first
    let entry = first
    const store = (fields: Partial<Omit<EntryOfKind<"Wait">, "_tag" | "until">>, result?: string): void =>
      journal.write(rows.put(name, (entry = { ...entry, ...fields }), result))
    const setIdle = (isIdle: boolean): void => void (isIdle !== (entry.isIdle ?? false) && store({ isIdle }))
    const abort = (): void =>
      giveUp(new EvaError({ kind: "cancelled", message: `The wait ${quote(name)} was aborted.` }))
    const leave = (): void => {
      signal?.removeEventListener("abort", abort)
      arbiter.remove(wait)
    }
    const giveUp = (error: EvaError): void => {
      leave()
      if (this.#scope.isOpen) setIdle(true)
      reject(error)
    }
    const end = (event?: Entry): void => {
      if (event) run.taken.add(event)
      const searched = feed && { searched: event?.seq ?? feed.searched, taken: event?.seq }
      store({ ...searched, ended: journal.nextEnding() }, event && JSON.stringify(event))
      leave()
      run.delivery.forgetFailures()
      resolve()
    }

    const feed = wanted && this.#feedOf(wanted.search)
    const isLate = ({ time, seq }: Entry): boolean =>
      until !== undefined && Math.min(time, executor.now()) >= until && entry._tag === "Wait" && seq > entry.head
    const taker = wanted && {
      ...wanted,
      began: call.began,
      take: (event: Entry) => end(isLate(event) ? undefined : event),
    }
    const ring = (): void =>
      arbiter.offer({
        time: until!,
        seq: 0,
        take: () => {
          if (!arbiter.wanted.has(wait)) return false
          // An event that was there when the wait began is in time, however short its time-out.
          end(entry._tag === "Wait" ? feed!.nextUpTo(entry.head) : undefined)
          return true
        },
      })
    const wait: OpenWait = {
      promise: call.promise,
      condition: wanted?.search.condition,
      until,
      watch() {
        setIdle(false)
        const stopFeed = taker && feed!.add(taker)
        const stopAlarm =
          until === undefined ? undefined : until <= executor.now() ? void ring() : executor.at(until, ring)
        return () => (stopFeed?.(), stopAlarm?.())
      },
      onIdle: () => setIdle(true),
      onSuspend: (commit) => commit.write(feed ? rows.put(name, { ...entry, ...{ searched: feed.searched } }) : []),
      cancel: () => giveUp(run.cancellation!),
    }
    if (rows.byName.get(name)?.entry !== entry) store({})
    arbiter.add(wait)
    if (signal?.aborted) abort()
    else signal?.addEventListener("abort", abort)
    return promise
  }

  #feedOf(search: Search): Feed {
    const id = searchId(search)
    if (!this.#feeds.has(id)) this.#feeds.set(id, new Feed(this.#scope, search, id))
    return this.#feeds.get(id)!
  }
}
