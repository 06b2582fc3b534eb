import { type Event, inert } from "@evabus/core"
import type { Evidence } from "./Evidence.ts"

/** Of a longer run, the lines around its faults and at its end are shown. */
const MAX_LINES = 120
const CONTEXT_LINES = 12
const MAX_SHOWN_CHARACTERS = 80

export const brief = (value: unknown): string => {
  let text: string
  try {
    text = JSON.stringify(value) ?? ""
  } catch {
    text = "…"
  }
  return text.length > MAX_SHOWN_CHARACTERS ? `${text.slice(0, MAX_SHOWN_CHARACTERS)}…` : text
}

const showEvent = ({ seq, topic, key, payload }: Event): string =>
  `#${seq} ${topic}${key === undefined ? "" : ` [${key}]`} ${payload === null ? "" : brief(payload)}`.trimEnd()

/** The log's events, with the notes on what else happened between them. */
export const timeline = (
  run: { readonly evidence: Evidence; readonly began: number },
  events: ReadonlyArray<Event>,
): string => {
  const lines = [
    ...events.map((event) => ({ place: event.seq, time: event.time, text: showEvent(event) })),
    ...run.evidence.notes.map(({ head, time, text }) => ({ place: head + 0.5, time, text })),
  ].toSorted((a, b) => a.place - b.place)

  const landmarks = [...lines.keys()].filter(
    (index) => lines[index]!.text.startsWith("FAULT") || index === lines.length - 1,
  )
  const isShown = (index: number): boolean =>
    lines.length <= MAX_LINES || landmarks.some((landmark) => Math.abs(landmark - index) <= CONTEXT_LINES)
  return lines
    .flatMap(({ time, text }, index) => {
      if (!isShown(index)) return index === 0 || isShown(index - 1) ? ["…".padStart(12)] : []
      return [`${((time - run.began) / 1000).toFixed(3).padStart(11)}s  ${inert(text)}`]
    })
    .join("\n")
}
