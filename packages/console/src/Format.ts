const PREVIEW_CHARACTERS = 240

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 })
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 })
const dollars = new Intl.NumberFormat("en", { style: "currency", currency: "USD" })
const fractionsOfCents = new Intl.NumberFormat("en", {
  style: "currency",
  currency: "USD",
  maximumSignificantDigits: 2,
})
const hours = { hour: "2-digit", minute: "2-digit", second: "2-digit" } as const
const day = { day: "numeric", month: "short" } as const
const exactClock = new Intl.DateTimeFormat("en-GB", { ...hours, fractionalSecondDigits: 3 })
const zonedClock = new Intl.DateTimeFormat("en-GB", { ...hours, timeZoneName: "short" })
const datedClock = new Intl.DateTimeFormat("en-GB", { ...day, ...hours })
const calendar = new Intl.DateTimeFormat("en-GB", { ...day, year: "numeric", ...hours, timeZoneName: "short" })

export const number = (value: number): string => whole.format(value)
export const short = (value: number): string => compact.format(value)
export const count = (value: number, noun: string): string => `${number(value)} ${noun}${value === 1 ? "" : "s"}`
export const usd = (value: number): string => (value > 0 && value < 0.01 ? fractionsOfCents : dollars).format(value)

/** The latest of some rates. With none it is unknown, and not zero. */
export const perSecond = (rates: ReadonlyArray<number>, unit = "/s"): string => {
  const value = rates.at(-1)
  return value === undefined ? "–" : short(value < 10 ? value : Math.round(value)) + unit
}

/** The browser's time zone, such as "GMT+9". */
export const zone = (): string => zonedClock.formatToParts().find(({ type }) => type === "timeZoneName")!.value

const isToday = (time: number): boolean => new Date(time).toDateString() === new Date().toDateString()

export const instant = (time: number): string => calendar.format(time)
/** With its date only if that is not today. */
export const clock = (time: number): string => (isToday(time) ? zonedClock : calendar).format(time)
/** For a column whose heading names the zone. */
export const logTime = (time: number): string => (isToday(time) ? exactClock : datedClock).format(time)

const units = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
  ["s", 1000],
] as const

/** In its two largest units, such as "1 d 11 h". */
export const duration = (millis: number): string => {
  if (millis < 1000) return `${Math.round(millis)} ms`
  if (millis < 10_000) return `${short(millis / 1000)} s`
  const index = units.findIndex(([, size]) => millis >= size)
  const [[unit, size], [lesser, step] = ["s", 1000]] = [units[index]!, units[index + 1]]
  const rounded = Math.round(millis / step) * step
  if (rounded >= (units[index - 1]?.[1] ?? Infinity)) return duration(rounded)
  const rest = (rounded % size) / step
  return `${number(Math.floor(rounded / size))} ${unit}${rest > 0 ? ` ${rest} ${lesser}` : ""}`
}

export const relative = (time: number, now: number): string => {
  const span = duration(Math.round(Math.abs(time - now) / 1000) * 1000)
  if (Math.abs(time - now) < 1000) return "now"
  return time > now ? `in ${span}` : `${span} ago`
}

export const clip = (text: string, characters: number): string =>
  text.length > characters ? `${text.slice(0, characters - 1).toWellFormed()}…` : text

export const capitalised = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1)

/** The start of a value, on one line. */
export const preview = (value: unknown): string =>
  value === null || value === undefined ? "" : clip(JSON.stringify(value), PREVIEW_CHARACTERS)
