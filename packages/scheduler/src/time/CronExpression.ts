import { invalid, quote } from "@evabus/core"
import * as Cron from "effect/Cron"
import * as DateTime from "effect/DateTime"
import * as Option from "effect/Option"

// Effect's `Cron` steps through the calendar and its clock changes. This file adds the spellings of other crons.

/** The instants of an expression, in milliseconds since 1970. Both searches leave out `time` itself. */
export interface CronExpression {
  next(time: number): number
  prev(time: number): number
}

const ALIASES = new Map([
  ["@hourly", "0 * * * *"],
  ["@daily", "0 0 * * *"],
  ["@midnight", "0 0 * * *"],
  ["@weekly", "0 0 * * 0"],
  ["@monthly", "0 0 1 * *"],
  ["@yearly", "0 0 1 1 *"],
  ["@annually", "0 0 1 1 *"],
])

interface Field {
  readonly name: string
  readonly min: number
  readonly max: number
  /** The name of each value, from `min` up. */
  readonly names?: ReadonlyArray<string>
}

const MONTHS = "january february march april may june july august september october november december".split(" ")
const WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday".split(" ")
const FIELDS: ReadonlyArray<Field> = [
  { name: "second", min: 0, max: 59 },
  { name: "minute", min: 0, max: 59 },
  { name: "hour", min: 0, max: 23 },
  { name: "day of the month", min: 1, max: 31 },
  { name: "month", min: 1, max: 12, names: MONTHS },
  { name: "day of the week", min: 0, max: 6, names: WEEKDAYS },
]
const [HOUR, DAY, WEEKDAY] = [2, 3, 5]

/** The longest wait between two fifth Mondays of February is 40 years. */
const MAX_SEARCH_MILLIS = 41 * 366 * 86_400_000

/** A day of the calendar, with the number of its month's last day. */
type Day = { readonly day: number; readonly weekDay: number; readonly last: number }
type DayRule = (day: Day) => boolean

/** The day from Monday to Friday that is nearest to `target`, within the month. */
const nearestWorkday = (target: number, { day, weekDay, last }: Day): number => {
  const falls = (weekDay + target - day + 35) % 7
  if (falls === 6) return target === 1 ? 3 : target - 1
  if (falls === 0) return target === last ? target - 2 : target + 1
  return target
}

/** The rule for an item that depends on the month: `L`, `L-2`, `LW` and `15W`, or `5L` and `2#1` among weekdays. */
const ruleOf = (index: number, item: string): DayRule | undefined => {
  if (index === DAY) {
    const [isLast, before = 0] = /^l(?:-([12]?\d|30))?$/u.exec(item) ?? []
    if (isLast) return ({ day, last }) => day === last - Number(before)
    const [, near] = /^(l|[1-9]|[12]\d|3[01])w$/u.exec(item) ?? []
    if (!near) return undefined
    return (date) => {
      const target = near === "l" ? date.last : Number(near)
      return target <= date.last && date.day === nearestWorkday(target, date)
    }
  }
  const [, wanted, nth] = (index === WEEKDAY && /^([0-7])(?:#([1-5])|#?l)$/u.exec(item)) || []
  if (!wanted) return undefined
  return ({ day, weekDay, last }) =>
    weekDay === Number(wanted) % 7 && (nth ? Math.ceil(day / 7) === Number(nth) : day + 7 > last)
}

/** One item of a list, as `Cron` or `ruleOf` reads it. */
const respell = (written: string, { min, max, names = [] }: Field): string => {
  const item = written.replaceAll(/[a-z]{3,}/gu, (word) => {
    const index = names.findIndex((name) => name.startsWith(word))
    return index < 0 ? word : String(index + min)
  })
  if (min === 0 && max > 7 && [`*/${max + 1}`, `0/${max + 1}`].includes(item)) return "0"
  const [from = 0, to = 0] = /^(\d+)-(\d+)$/u.exec(item)?.slice(1).map(Number) ?? []
  if (from <= to) return item
  // A range such as FRI-MON goes round the end. Sunday is also 7.
  return names === WEEKDAYS && from === 7 ? `0-${to}` : `${from}-${max},${min}-${to}`
}

/** The six fields, in lower case. Throws the reason if they could be counted in more than one way. */
const split = (expression: string, refuse: (reason: string) => Error): Array<string> => {
  const text = expression.trim().toLowerCase()
  const fields = (ALIASES.get(text) ?? text).split(/\s+/u)
  if (fields[0]?.startsWith("@"))
    throw refuse(`the names are ${[...ALIASES.keys()].join(", ")}. For an interval, write one like "*/5 * * * *"`)
  if (/^(?:cron_)?tz=/u.test(text)) throw refuse("give the zone as timeZone")
  if (fields.length === 7 && fields[6] === "*") fields.pop()
  if (fields.length === 5) return ["0", ...fields]
  if (fields.length !== 6)
    throw refuse(`it has ${fields.length} fields. Write minute, hour, day, month and weekday, with any seconds first`)
  if (fields[2] === "?" || fields[4] === "?")
    throw refuse("it ends in a year, as on AWS, but the first of six fields is seconds. Remove the last field")
  if (fields[DAY] === "?" && /(?<![#/\d])\d/u.test(fields[WEEKDAY]!))
    throw refuse("weekday 1 is Sunday in Quartz and Monday in other crons. Name the day, as in MON or MON#1")
  return fields
}

/** Throws `invalid_argument`, naming the field at fault. */
export const parseCron = (expression: string, timeZone: string): CronExpression => {
  if (typeof expression !== "string") throw invalid(`cron must be a string such as "0 9 * * 1-5".`)
  const zone = typeof timeZone === "string" ? Option.getOrUndefined(DateTime.zoneFromString(timeZone)) : undefined
  if (!zone) throw invalid(`timeZone ${JSON.stringify(timeZone)} is unknown. Use an IANA name such as "Europe/Paris".`)
  const refuse = (reason: string): Error => invalid(`cron ${quote(expression)} is not valid: ${reason}.`)

  const fields = split(expression, refuse).map((written, index) => {
    const field = FIELDS[index]!
    const isAny = written === "?" && (index === DAY || index === WEEKDAY)
    const items = (isAny ? "*" : written).split(",").map((item) => respell(item, field))
    const rules = items.flatMap((item) => ruleOf(index, item) ?? [])
    const plain = items.filter((item) => !ruleOf(index, item))
    const alone = Cron.parse(FIELDS.map((_, at) => (at === index && plain.length > 0 ? plain.join() : "*")).join(" "))
    if (alone._tag === "Failure") {
      const advice =
        Number(/\/(\d+)/u.exec(written)?.[1]) > field.max
          ? "A step starts again in each hour, day, month or year, so list the values or use several schedules"
          : `Write *, a value from ${field.min} to ${field.max}, a range, a list or a step, as in 1-5, 1,3 or */2`
      throw refuse(`its ${field.name} is ${quote(written)}. ${advice}`)
    }
    const values = index === DAY ? alone.success.days : alone.success.weekdays
    const matches: DayRule = (date) =>
      rules.some((rule) => rule(date)) ||
      (plain.length > 0 && (values.size === 0 || values.has(index === DAY ? date.day : date.weekDay)))
    return { text: items.join(), isWild: items[0]!.startsWith("*"), hasRules: rules.length > 0, matches }
  })

  const [days, weekdays] = [fields[DAY]!, fields[WEEKDAY]!]
  const hasRules = days.hasRules || weekdays.hasRules
  const texts = fields.map((field) => (hasRules && (field === days || field === weekdays) ? "*" : field.text))
  // When clocks go back, an interval runs through both copies of the hour, and a fixed time fires once.
  const cron = Cron.parseUnsafe(texts.join(" "), timeZone, { onDstOverlap: fields[HOUR]!.isWild ? "both" : "earlier" })

  const isDue = (zoned: DateTime.Zoned): boolean => {
    const { year, month, day, weekDay } = DateTime.toParts(zoned)
    const date = { day, weekDay, last: new Date(Date.UTC(year, month, 0)).getUTCDate() }
    // As in every cron, either field is enough where both are restricted.
    return days.isWild || weekdays.isWild
      ? days.matches(date) && weekdays.matches(date)
      : days.matches(date) || weekdays.matches(date)
  }
  const search = (step: typeof Cron.next, edgeOf: typeof DateTime.endOf, time: number): number => {
    for (let from = time; Math.abs(from - time) < MAX_SEARCH_MILLIS;) {
      const found = step(cron, from).getTime()
      const zoned = hasRules && DateTime.makeZonedUnsafe(found, { timeZone: zone })
      if (!zoned || isDue(zoned)) return found
      const edge = DateTime.toEpochMillis(edgeOf(zoned, "day"))
      // On a day whose midnight a clock change skips or repeats, the edge can lie on the wrong side.
      from = found > time ? Math.max(found, edge) : Math.min(found, edge)
    }
    throw new RangeError("No date matches.")
  }
  const parsed: CronExpression = {
    next: (time) => search(Cron.next, DateTime.endOf, time),
    prev: (time) => search(Cron.prev, DateTime.startOf, time),
  }
  try {
    parsed.next(0)
  } catch {
    throw invalid(`cron ${quote(expression)} names a date that never comes.`)
  }
  return parsed
}
