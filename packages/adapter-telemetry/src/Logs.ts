import { oneOf } from "@evabus/agent-runtime"
import { expectObject, inert, type Json, parseFields, type Redact } from "@evabus/core"
import * as Cause from "effect/Cause"
import * as Formatter from "effect/Formatter"
import * as Layer from "effect/Layer"
import * as Logger from "effect/Logger"
import * as EffectLevel from "effect/LogLevel"
import * as References from "effect/References"
import * as Struct from "effect/Struct"

const levels = { debug: "Debug", info: "Info", warn: "Warn", error: "Error", none: "None" } as const

export type LogLevel = keyof typeof levels

export interface LogOptions {
  /** The least that is written. Defaults to `info`. */
  readonly level?: LogLevel | undefined
  /** Levels by namespace: `runtime`, `actor`, `actor.billing`, `agent.support`. The longest that fits counts. */
  readonly namespaces?: Readonly<Record<string, LogLevel>> | undefined
  /** `text`, the default, is logfmt. */
  readonly format?: "text" | "json" | undefined
}

const parseLevel = (what: string, level: LogLevel): EffectLevel.LogLevel =>
  levels[oneOf(what, level, Struct.keys(levels))]

export const checkLogs = (options: LogOptions): void => {
  parseFields("logs", options, {
    level: (level = "info") => parseLevel("logs.level", level),
    namespaces(namespaces = {}) {
      expectObject("logs.namespaces", namespaces)
      for (const [name, level] of Object.entries(namespaces)) parseLevel(`logs.namespaces.${name}`, level)
    },
    format: (format = "text") => oneOf("logs.format", format, ["text", "json"]),
  })
}

const namespaceOf = (fields: Readonly<Record<string, unknown>>): string => {
  const kind = ["actor", "workflow", "agent", "channel"].find((name) => typeof fields[name] === "string")
  return kind ? `${kind}.${String(fields[kind])}` : "runtime"
}

/** A logged value as JSON that is safe to print. Redacting each text by itself finds a secret before it is escaped twice. */
const plain = (value: unknown, redact: Redact): Json => {
  try {
    if (Cause.isCause(value)) return redact(Cause.pretty(value))
    if (value instanceof Error) return redact(value.stack ?? value.message)
    if (typeof value === "string") return redact(value)
    return JSON.parse(Formatter.formatJson(value), (_, each) => (typeof each === "string" ? redact(each) : each))
  } catch {
    return "[cannot be printed]"
  }
}

const textOf = (value: Json): string => (typeof value === "string" ? value : JSON.stringify(value))

const logfmt = (record: Readonly<Record<string, Json>>): string =>
  Object.entries(record)
    .map(([name, value]) =>
      [name, textOf(value)].map((text) => (/^[^\s"=]+$/u.test(text) ? text : JSON.stringify(text))).join("="),
    )
    .join(" ")

/** One line for each message, on standard error. */
export const layerLogs = (
  { level = "info", namespaces = {}, format }: LogOptions,
  redact: Redact,
): Layer.Layer<never> => {
  const rules = Object.entries(namespaces).toSorted(([a], [b]) => b.length - a.length)
  const logger = Logger.make(({ date, logLevel, message, cause, fiber }) => {
    const fields = fiber.getRef(References.CurrentLogAnnotations)
    const namespace = namespaceOf(fields)
    const least = rules.find(([name]) => `${namespace}.`.startsWith(`${name}.`))?.[1] ?? level
    if (EffectLevel.isLessThan(logLevel, levels[least])) return

    const parts: Array<unknown> = [message, cause.reasons.length > 0 ? [cause] : []].flat()
    const head = {
      time: date.toISOString(),
      level: logLevel.toLowerCase(),
      namespace,
      message: parts.map((part) => textOf(plain(part, redact))).join(" "),
    }
    // The head comes first, and no field can pass for a part of it.
    const given = Object.entries(fields).filter(([, value]) => value !== undefined)
    const record = {
      ...head,
      ...Object.fromEntries(given.map(([name, value]) => [name, plain(value, redact)])),
      ...head,
    }
    console.error(inert(redact(format === "json" ? JSON.stringify(record) : logfmt(record))))
  })
  const [lowest = "Info"] = [level, ...Object.values(namespaces)]
    .map((each) => parseLevel("logLevel", each))
    .toSorted(EffectLevel.Order)
  return Layer.mergeAll(
    Logger.layer([logger]),
    Layer.succeed(References.MinimumLogLevel, lowest),
    // Spans are made from the log, not by Effect's tracer.
    Layer.succeed(References.TracerEnabled, false),
  )
}
