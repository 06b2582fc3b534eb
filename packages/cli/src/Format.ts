import { type Event, inert, type Json } from "@evabus/core"

const MAX_PREVIEW_CHARACTERS = 100

export const pretty = (value: Json): Array<string> => JSON.stringify(value, null, 2).split("\n")

/** The start of `text`, short enough to share a line. */
export const preview = (text: string): string =>
  text.length > MAX_PREVIEW_CHARACTERS ? `${text.slice(0, MAX_PREVIEW_CHARACTERS).toWellFormed()}…` : text

/** Such as "1 event" or "1,200 events". */
export const count = (amount: number, noun: string): string =>
  `${String(amount).replace(/\B(?=(\d{3})+$)/gu, ",")} ${noun}${amount === 1 ? "" : "s"}`

/** To the cent, or to three digits where that shows more. */
export const dollars = (usd: number): string =>
  `$${usd.toFixed(usd > 0 ? Math.min(9, Math.max(2, 2 - Math.floor(Math.log10(usd)))) : 2).replace(/(?<=\.\d{2,})0+$/u, "")}`

export const instant = (millis: number): string => new Date(millis).toISOString()

/** `name="value"` for each field that has a value. */
export const labels = (fields: Readonly<Record<string, string | undefined>>): Array<string> =>
  Object.entries(fields).flatMap(([name, value]) => (value ? `${name}=${JSON.stringify(value)}` : []))

/** Where an event is headed: its topic, then its tenant, key and target if it has them. */
export const address = ({ topic, tenant, key, target }: Event): string =>
  [topic, ...labels({ tenant, key }), target && `target=${Object.values(target).join()}`].filter(Boolean).join(" ")

/** The line that ends a page which is not the last. */
export const more = (next: string | undefined): Array<string> =>
  next === undefined ? [] : [`There are more: add --after ${next}`]

/** Rows as lines, with their columns aligned. */
export const table = (rows: ReadonlyArray<ReadonlyArray<string | number>>): Array<string> => {
  const cells = rows.map((row) => row.map((cell) => inert(String(cell))))
  const widths: Array<number> = []
  for (const row of cells) row.forEach((cell, column) => (widths[column] = Math.max(widths[column] ?? 0, cell.length)))
  return cells.map((row) =>
    row
      .map((cell, column) => cell.padEnd(widths[column]!))
      .join("  ")
      .trimEnd(),
  )
}
