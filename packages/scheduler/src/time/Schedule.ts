import {
  type AgentId,
  asGiven,
  encodeJson,
  ifGiven,
  invalid,
  isReserved,
  parseFields,
  parseKey,
  parseTopic,
  quote,
  type Topic,
  type TopicLiteral,
} from "@evabus/core"
import * as Predicate from "effect/Predicate"
import { type CronExpression, parseCron } from "./CronExpression.ts"

export interface TimetableOptions {
  /** Five fields, or six with seconds first; or `@hourly`, `@daily`, `@weekly`, `@monthly`, `@yearly`. */
  readonly cron: string
  /** An IANA name. Defaults to UTC. */
  readonly timeZone?: string | undefined
  /** Of the runs missed while stopped or asleep: the last `one` (the default), `all`, or `none`. */
  readonly catchUp?: "one" | "all" | "none" | undefined
}

export interface ScheduleOptions<TopicText = string> extends TimetableOptions {
  readonly topic: TopicText
  /** Defaults to `{ scheduledFor }`, the run's instant in ISO 8601. */
  readonly payload?: unknown
  readonly key?: string | undefined
}

/** A schedule that sends a message to its agent, directly or through a channel. */
export interface MessageScheduleOptions<To = unknown> extends TimetableOptions {
  readonly message: string
  /** Runs with one key share a session. Without it, each has a new one. */
  readonly key?: string | undefined
  /** A channel that has a `receive`, or its name. */
  readonly channel?: string | { readonly _tag: "Channel"; readonly Target?: To } | undefined
  readonly target?: NoInfer<To>
}

export interface ScheduleDefinition {
  readonly _tag: "Schedule"
  readonly options: ScheduleOptions | MessageScheduleOptions
}

/** Publishes an event, or sends a message, on a cron timetable, once for each instant, whatever crashes. */
export const defineSchedule = <const Text extends string, To = unknown>(
  options: ScheduleOptions<TopicLiteral<Text>> | MessageScheduleOptions<To>,
): ScheduleDefinition => ({ _tag: "Schedule", options })

export const isSchedule = (value: unknown): value is ScheduleDefinition => Predicate.isTagged(value, "Schedule")

/** A schedule that has been checked. */
export interface Schedule {
  readonly name: string
  readonly expression: string
  readonly timeZone: string
  readonly cron: CronExpression
  readonly catchUp: "one" | "all" | "none"
  readonly topic: Topic
  readonly json: string | undefined
  readonly key: string | undefined
  readonly target?: { readonly agent: AgentId }
}

/** Leaves room for the instant in the ID of each run. */
const MAX_NAME_CHARACTERS = 100

/** Checks the options that say when a schedule fires. */
export const parseTimetable = (
  name: string,
  { cron: expression, timeZone = "UTC", catchUp = "one" }: TimetableOptions,
): Omit<Schedule, "topic" | "json" | "key"> => {
  if (name.length > MAX_NAME_CHARACTERS)
    throw invalid(`A schedule's name has at most ${MAX_NAME_CHARACTERS} characters.`)
  if (!["one", "all", "none"].includes(catchUp)) throw invalid(`catchUp must be "one", "all" or "none".`)
  return { name, expression, timeZone, cron: parseCron(expression, timeZone), catchUp }
}

export const parseSchedule = (name: string, options: ScheduleOptions, maxPayloadBytes: number): Schedule => {
  const { topic, payload, key } = parseFields("A schedule", options, {
    cron: asGiven,
    timeZone: asGiven,
    catchUp: asGiven,
    topic: parseTopic,
    payload: ifGiven((value) => encodeJson("The payload", value, maxPayloadBytes)),
    key: ifGiven(parseKey),
  })
  if (isReserved(topic)) throw invalid(`Topic ${quote(topic)} belongs to the runtime. Choose one outside /eva.`)
  return { ...parseTimetable(name, options), topic, json: payload, key: key || undefined }
}

/** The payload of the run at `instant`, as JSON text. */
export const payloadOf = ({ json }: Schedule, instant: number): string =>
  json ?? JSON.stringify({ scheduledFor: new Date(instant).toISOString() })

/** The schedule's first instant after `time`. */
export const nextRun = ({ cron }: Pick<Schedule, "cron">, time: number): number => cron.next(time)
