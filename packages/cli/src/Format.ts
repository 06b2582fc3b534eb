import { type DeliveryStatus, describeDelivery, type Event, inert, type Json } from "@evabus/core"

const MAX_PREVIEW_CHARACTERS = 100

export const pretty = (value: Json): Array<string> => JSON.stringify(value, null, 2).split("\n")

/** The start of `text`, short enough to share a line. */
export const preview = (text: string): string =>
  text.length > MAX_PREVIEW_CHARACTERS ? `${text.slice(0, MAX_PREVIEW_CHARACTERS).toWellFormed()}…` : text

/** The start of a value as JSON. */
export const brief = (value: unknown): string => preview(JSON.stringify(value))

/** Such as "1 event" or "1,200 events". */
export const count = (amount: number, noun: string): string =>
  `${String(amount).replace(/\B(?=(\d{3})+$)/gu, ",")} ${noun}${amount === 1 ? "" : "s"}`

/** To the cent, or to three digits where that shows more. */
export const dollars = (usd: number): string =>
  `$${usd.toFixed(usd > 0 ? Math.min(9, Math.max(2, 2 - Math.floor(Math.log10(usd)))) : 2).replace(/(?<=\.\d{2,})0+$/u, "")}`

export const instant = (millis: number): string => new Date(millis).toISOString()

export const span = (millis: number): string => {
  if (millis < 1000) return `${millis} ms`
  if (millis < 120_000) return `${(millis / 1000).toFixed(2)} s`
  return millis < 7_200_000 ? `${(millis / 60_000).toFixed(1)} min` : `${(millis / 3_600_000).toFixed(1)} h`
}

/** Where a subscriber is with an event, such as "billing: running for 3.20 s". */
export const delivery = (status: DeliveryStatus): string =>
  [
    `${status.subscriber}: ${describeDelivery(status, { duration: span, instant })}`,
    ...labels({ key: status.key, session: status.sessionId, run: status.run?.id }),
  ].join("  ")

/** An event on one line. */
export const eventLine = (event: Event): string =>
  [event.seq, instant(event.time), event.id, address(event), JSON.stringify(event.payload)].join("  ")

/** Indented lines under a title, or nothing if there are none. */
export const section = (title: string, lines: ReadonlyArray<string>): Array<string> =>
  lines.length === 0 ? [] : ["", title, ...lines.map((line) => `  ${line}`)]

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

/** Says that a list is empty. A key alone names the key that has no tenant, which is easy to overlook. */
export const none = (
  what: string,
  { key, tenant }: { readonly key?: string | undefined; readonly tenant?: string | undefined },
): string =>
  key !== undefined && tenant === undefined
    ? `No ${what} on this key outside a tenant. For a tenant's, add --tenant.`
    : `No ${what}.`
