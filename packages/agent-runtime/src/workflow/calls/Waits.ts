import {
  asGiven,
  covers,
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
import { type AnyTopic, isTypedTopic } from "../../define/TypedTopic.ts"
import type { SleepOptions } from "../../define/Workflow.ts"
import { ActorEvents } from "../../run/ActorEvents.ts"
import { Feed } from "./Feed.ts"
import { OpenEventWait, OpenSleep } from "./OpenWaits.ts"
import { type Search, searchId } from "./Taken.ts"
import type { Call, ScopeView } from "../Views.ts"

const MAX_WHERE_BYTES = 4096
/** The names are part of a key in the table `wakes`, and PostgreSQL rejects a long key. */
const MAX_FIELD_NAMES_BYTES = 1024

/** `WaitOptions`, as they arrive. */
export interface GivenWaitOptions extends SleepOptions {
  readonly key?: string | null | undefined
  readonly where?: unknown
  readonly params?: unknown
  readonly timeout?: unknown
}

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
  encodeJson("The list of the fields in where", Object.keys(where), MAX_FIELD_NAMES_BYTES)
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
  readonly #scope: ScopeView
  readonly #feeds = new Map<string, Feed>()

  constructor(scope: ScopeView) {
    this.#scope = scope
  }

  async sleep(call: Call, label: string, time: unknown, options: SleepOptions = {}): Promise<void> {
    const { signal } = parseFields("The options of sleep", options, { signal: parseSignal })
    const { journal } = this.#scope
    const until = parseUntil("A sleep", time, journal.executor.now())
    const found = call.name(label, "Sleep")
    const name = typeof found === "string" ? found : await found
    const entry = journal.recorded(name, "Sleep") ?? { _tag: "Sleep", until }
    await this.#resolve(call, name, entry.ended ? undefined : new OpenSleep(this.#scope, call, name, entry, signal))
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
    const tenant = run.ref.entry.tenant ?? null
    const search = { condition: { pattern: patternOf(on, params), key, tenant, where }, isTyped: isTypedTopic(on) }
    const found = call.name(label, "Wait")
    const name = typeof found === "string" ? found : await found
    const recorded = journal.recorded(name, "Wait")
    const { waitsFor, definition } = run.workflow
    if (!recorded?.ended && waitsFor?.every((each) => !covers(each, search.condition.pattern)))
      throw invalid(`${definition.name} may not wait for ${quote(search.condition.pattern)}. Add it to its waitsFor.`)
    const first = { _tag: "Wait", until: timeout, head: run.workflow.log.writer.head } as const
    // Its deadline is the one on record, and its condition is the one in today's code.
    const isCurrent = recorded && (recorded.ended || searchId(recorded) === searchId(search))
    const entry = isCurrent ? recorded : { ...(recorded ?? first), ...search, searched: undefined }
    const events = new ActorEvents([on])
    const wanted = { label, events, feed: this.#feedOf(search) }
    const open = entry.ended ? undefined : new OpenEventWait(this.#scope, call, name, entry, signal, wanted)
    const result = await this.#resolve(call, name, open)
    if (result === null) return (call.timedOut(), null)
    try {
      return run.workflow.generation.stamp(events.present(decodeJson<Entry>(result)))
    } catch (thrown) {
      return journal.refuse(EvaError.from(thrown))
    }
  }

  /** Waits for an entry that is open, and gives its result once it is its turn. */
  async #resolve(call: Call, name: string, open: OpenSleep | undefined): Promise<string | null> {
    const { journal } = this.#scope
    if (open) await call.waiting(open.begin())
    const {
      entry: { ended },
      result,
    } = journal.rows.byName.get(name)!
    await journal.turn(ended!)
    return result
  }

  #feedOf(search: Search): Feed {
    const id = searchId(search)
    if (!this.#feeds.has(id)) this.#feeds.set(id, new Feed(this.#scope, search, id))
    return this.#feeds.get(id)!
  }
}
