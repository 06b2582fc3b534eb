import {
  AgentId,
  EvaError,
  ifGiven,
  invalid,
  parseCount,
  type Parsed,
  parseFields,
  parseMillis,
  parsePattern,
  type Parsers,
  type TopicPattern,
  unknownKeys,
} from "@evabus/core"
import { type Batching, DEFAULT_LOOP_LIMITS, parseRetry, type Subscriber } from "@evabus/scheduler"
import * as Predicate from "effect/Predicate"
import type { BatchOptions, DeliveryOptions, Topics } from "./Actor.ts"
import { isTypedTopic } from "./TypedTopic.ts"

/** One thing that is wrong with a runtime's definitions. */
export interface Problem {
  /** Where, from the top of the definitions: `["actors", "billing", "retry"]` or `["routes", 0, "to"]`. */
  readonly path: ReadonlyArray<string | number>
  /** What is wrong, and the fix. */
  readonly message: string
}

/** Runs one check of a definition. If it throws, the problem is noted under `option`, and the others still run. */
export type Check = <A>(option: string | undefined, parse: () => A) => A | undefined

export const listOf = <A>(value: A | ReadonlyArray<A> | undefined): Array<A> =>
  // `flat` cannot see through a type parameter.
  [value ?? []].flat() as Array<A>

export const patternsOf = (topics: Topics | undefined): Array<TopicPattern> =>
  listOf(topics).map((each) => (isTypedTopic(each) ? each.pattern : parsePattern(each)))

export const oneOf = <const A>(what: string, value: A, allowed: ReadonlyArray<A>): A => {
  if (allowed.includes(value)) return value
  throw invalid(`${what} must be ${allowed.map((each) => JSON.stringify(each)).join(" or ")}.`)
}

export const expectFunction = (what: string, value: unknown, required = false): void => {
  if (typeof value !== "function" && (required || value !== undefined)) throw invalid(`${what} must be a function.`)
}

export const parseRate = (rate: Omit<NonNullable<DeliveryOptions["rate"]>, "by"> | undefined): Subscriber["rate"] => {
  if (rate === undefined) return undefined
  const { limit, per } = parseFields("rate", rate, {
    limit: (value) => parseCount("rate.limit", value),
    per: (value) => parseMillis("rate.per", value),
  })
  return { limit, perMillis: per }
}

const parseDeliveryRate = (rate: DeliveryOptions["rate"]): Subscriber["rate"] => {
  if (rate === undefined) return undefined
  const { limit, per, by } = parseFields("rate", rate, {
    limit: (value) => parseCount("rate.limit", value),
    per: (value) => parseMillis("rate.per", value),
    by: ifGiven((value: "tenant" | "key") => oneOf("rate.by", value, ["tenant", "key"])),
  })
  return { limit, perMillis: per, ...(by && { by }) }
}

/** A limit that the author chose holds for a whole cluster. The default only protects each process, and costs no commit. */
const parseConcurrency = (given: DeliveryOptions["concurrency"], fallback: number): Subscriber["concurrency"] => {
  if (given === undefined) return { limit: fallback }
  if (!Predicate.isObject(given)) return { limit: parseCount("concurrency", given), isShared: true }
  const { limit, perTenant } = parseFields("concurrency", given, {
    limit: ifGiven((count: number) => parseCount("concurrency.limit", count)),
    perTenant: ifGiven((count: number) => parseCount("concurrency.perTenant", count)),
  })
  return { limit: limit ?? Math.max(fallback, perTenant ?? 0), perTenant, isShared: limit !== undefined }
}

const [DEFAULT_BATCH_SIZE, MAX_BATCH_SIZE] = [100, 10_000]
const DEFAULT_BATCH_WAIT_MILLIS = 1000
const MAX_BATCH_CHARACTERS = 4_000_000

/** Whoever opens the subscription says which events are never batched. */
export const parseBatch = (batch: BatchOptions | undefined): Omit<Batching, "isAlone"> | undefined => {
  if (batch === undefined) return undefined
  const { size, wait, quiet } = parseFields("batch", batch, {
    size: (count = DEFAULT_BATCH_SIZE) => parseCount("batch.size", count),
    wait: (time) => (time === undefined ? undefined : parseMillis("batch.wait", time)),
    quiet: (time) => (time === undefined ? undefined : parseMillis("batch.quiet", time)),
  })
  if (size > MAX_BATCH_SIZE) throw invalid(`batch.size must be at most ${MAX_BATCH_SIZE}.`)
  const waitMillis = wait ?? (quiet === undefined ? DEFAULT_BATCH_WAIT_MILLIS : Infinity)
  return { size, waitMillis, quietMillis: quiet ?? Infinity, characters: MAX_BATCH_CHARACTERS }
}

/** Checks the function `name`, which takes the batches of a definition whose option `batch` is this. */
export const expectBatchHandler = (name: string, code: unknown, batch: BatchOptions | undefined): void => {
  if (batch === undefined && code !== undefined)
    throw invalid(`${name} needs the option batch, such as { size: 100, wait: "1 second" }.`)
  if (batch !== undefined && code === undefined)
    throw invalid(`With batch, the events go to ${name}(events, ctx). Add it.`)
  expectFunction(name, code)
}

/** The parsers of `DeliveryOptions`. What they give is a subscriber's policy. */
export const deliveryParsers = (
  defaultConcurrency: number,
  options: Pick<DeliveryOptions, "ordered"> | undefined,
): { readonly [Name in keyof DeliveryOptions]-?: (value: DeliveryOptions[Name]) => Subscriber[Name] } => ({
  from: (from = "end") => oneOf("from", from, ["start", "end"]),
  ordered: (value = true) => oneOf("ordered", value, [true, false]),
  concurrency: (given) => parseConcurrency(given, defaultConcurrency),
  retry: parseRetry,
  onDead(onDead = "skip") {
    if (onDead === "hold" && options?.ordered === false)
      throw invalid(`onDead: "hold" keeps a key waiting, which needs order.`)
    return oneOf("onDead", onDead, ["skip", "hold"])
  },
  rate: parseDeliveryRate,
  loop: (loop = {}) =>
    parseFields("loop", loop, {
      maxHops: (count = DEFAULT_LOOP_LIMITS.maxHops) => parseCount("loop.maxHops", count),
      budget: (count = DEFAULT_LOOP_LIMITS.budget) => parseCount("loop.budget", count),
    }),
})

/** Collects every problem in some definitions, so that they can be reported in one go. */
export class Findings {
  readonly problems: Array<Problem> = []

  at(...path: Problem["path"]): Check {
    return (option, parse) => {
      try {
        return parse()
      } catch (error) {
        this.problems.push({
          path: option === undefined ? path : [...path, option],
          message: EvaError.from(error).message,
        })
        return undefined
      }
    }
  }

  /** Whether `value` is an object at all. Each key of it that is not `known` is a problem. */
  isObject<A>(path: Problem["path"], value: A, known?: ReadonlyArray<string>): value is A & object {
    if (!Predicate.isObject(value)) {
      this.problems.push({ path, message: `${path.at(-1)} must be an object.` })
      return false
    }
    for (const name of Object.keys(value)) {
      const [message] = known ? unknownKeys("option", { [name]: 0 }, known) : []
      if (message) this.problems.push({ path: [...path, name], message })
    }
    return true
  }

  /**
   * `parseFields` for a definition's options: each fault is noted under its option, and the others are still checked.
   * Undefined if there was any, or if `options` is not an object.
   */
  parse<Options extends object, All extends Parsers<Options>>(
    path: Problem["path"],
    options: Options,
    parsers: All,
  ): Parsed<All> | undefined {
    if (!this.isObject(path, options, Object.keys(parsers))) return undefined
    const [check, before] = [this.at(...path), this.problems.length]
    // `Parsers` has matched each parser to its option's type.
    const all = Object.entries(parsers as Record<string, (value: unknown) => unknown>)
    const parsed = all.map(([name, parse]) => [name, check(name, () => parse(Reflect.get(options, name)))])
    // No parser threw, so each has given its member.
    return this.problems.length === before ? (Object.fromEntries(parsed) as Parsed<All>) : undefined
  }

  /** The entries of a record of definitions. An entry whose name is not valid is noted and left out. */
  named<A>(section: string, record: Readonly<Record<string, A>> | undefined): Array<[AgentId, A]> {
    if (record === undefined || !this.isObject([section], record)) return []
    return Object.entries(record).flatMap(([text, value]): Array<[AgentId, A]> => {
      const name = this.at(section, text)(undefined, () => {
        if (text.startsWith("eva:")) throw invalid(`Names that start with "eva:" belong to the runtime.`)
        return AgentId.parse(text)
      })
      return name ? [[name, value]] : []
    })
  }

  /** Throws all of the problems as one error. */
  settle(): void {
    if (this.problems.length === 0) return
    throw invalid(this.problems.map(({ path, message }) => `${path.join(".")}: ${message}`).join("\n"))
  }
}

/** Where to note the problems of one definition. */
export interface FindingsAt {
  readonly findings: Findings
  readonly path: Problem["path"]
}

/** Parses each member of the record `section`. A member that is at fault is noted, and left out. */
export const members = <A, B>(
  { findings, path }: FindingsAt,
  section: string,
  record: Readonly<Record<string, A>> | undefined,
  parse: (member: A, name: string, at: FindingsAt) => B | undefined,
): Array<[name: string, parsed: B]> => {
  if (record === undefined || !findings.isObject([...path, section], record)) return []
  return Object.entries(record).flatMap(([name, member]): Array<[string, B]> => {
    const at = { findings, path: [...path, section, name] }
    const parsed = findings.at(...at.path)(undefined, () => parse(member, name, at))
    return parsed === undefined ? [] : [[name, parsed]]
  })
}
