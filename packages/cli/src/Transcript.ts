import { styleText } from "node:util"
import {
  filesOf,
  inert,
  type InputRequest,
  type Json,
  resultText,
  type SessionEvent,
  visible,
  visibleJson,
} from "@evabus/core"
import { count, preview } from "./Format.ts"
import { inertProse } from "./Output.ts"

/** What a request asks. An approval shows its whole input, because that is what is being approved. */
export const describeRequest = (request: InputRequest): Array<string> =>
  request.kind === "question"
    ? [...request.prompt.split(/\r?\n/u), ...(request.options ?? []).map((option, at) => `  ${at + 1}. ${option}`)]
    : [
        `${request.tool} ${visibleJson(request.input, 0)}`,
        `  ${visible(request.prompt)}`,
        ...(request.outcomeUnknown ? ["  It was cut off before, and may have had its effect already."] : []),
      ]

const WAITS = {
  unavailable: "its provider does not answer",
  throttled: "its provider has asked for fewer calls",
  rate: "its provider's rate is used up",
  budget: 'a budget is used up. See "eva budgets"',
}

/** What there is to say of an event, beside the conversation itself. */
const noteOf = ({ type, data }: SessionEvent): string | undefined => {
  if (type === "action.result") {
    return `← ${data.tool}${data.status === "ok" ? "" : ` (${data.status})`} ${preview(resultText(data))}`
  }
  if (type === "input.resolved") return `${data.decision ?? `answered ${JSON.stringify(data.answer)}`}, by ${data.by}`
  if (type === "model.retried") return `${data.model} failed, and is asked again: ${data.error.message}`
  if (type === "model.waiting") return `The turn waits for ${data.model}: ${WAITS[data.reason]}.`
  if (type === "authorization.required") return `Sign in to ${data.connection}: ${data.url}`
  if (type === "tool.waiting" && data.runs.length > 0)
    return `${data.tool} waits for the run ${data.runs.map(({ runId }) => runId).join(", ")}`
  if (type === "subagent.called") return `${data.agent} works on it in session ${data.sessionId}`
  if (type === "user.message" && data.retry) return "A dead letter was retried, and its turn goes on."
  if (type === "context.compacted") return "The earlier conversation was summarized."
  if (type === "session.completed") return `The session was ended by ${data.by}.`
  if (type !== "turn.completed" || data.stopReason === "final") return undefined
  return `The turn stopped (${data.stopReason}). ${data.error?.message ?? ""}`.trimEnd()
}

/** Writes a session for a person. Only its own notes have a style, so that a model's text cannot pass for one. */
export class Transcript {
  readonly #notes: NodeJS.WriteStream
  /** How much of the reply under way is on the screen. */
  #streamed = ""
  #isMidLine = false
  /** The model's arguments of the calls not yet shown. A call is shown once it is known what its tool will get. */
  readonly #unshown = new Map<string, Json>()

  /** The model's text goes to standard output, and all else to `notes`. */
  constructor(notes: NodeJS.WriteStream) {
    this.#notes = notes
  }

  note(text: string, style: "dim" | "yellow" | "bold" = "dim"): void {
    this.endLine()
    this.#notes.write(`${styleText(style, inert(text), { stream: this.#notes })}\n`)
  }

  endLine(): void {
    if (this.#isMidLine) this.#say("\n")
  }

  /** An event that is happening now. A pipe gets whole replies only, as it cannot be told that an attempt is void. */
  live(event: SessionEvent): void {
    if (event.type === "model.delta" && process.stdout.isTTY) {
      this.#streamed += event.data.text
      this.#say(event.data.text)
    } else this.#write(event)
  }

  /** An event of the past. */
  replay(event: SessionEvent): void {
    if (event.type === "user.message" && !event.data.retry) {
      for (const line of event.data.text.split(/\r?\n/u)) this.note(`> ${line}`, "bold")
      this.#noteFiles(event)
    } else this.#write(event)
  }

  request(request: InputRequest): void {
    describeRequest(request).forEach((line, at) => this.note(`${at === 0 ? "?" : " "} ${line}`, "yellow"))
  }

  #write(event: SessionEvent): void {
    const { type, data } = event
    if (type === "context.built") this.#streamed = ""
    if (type === "message.completed") {
      const isContinued = data.text.startsWith(this.#streamed)
      if (!isContinued) this.endLine()
      this.#say(data.text.slice(isContinued ? this.#streamed.length : 0))
      this.endLine()
    }
    if (type === "actions.requested")
      for (const { callId, input } of data.calls) this.#unshown.set(callId, input ?? null)
    if ((type === "permission.requested" || type === "action.result") && this.#unshown.has(data.callId)) {
      const { input = this.#unshown.get(data.callId) } = type === "permission.requested" ? data : {}
      this.#unshown.delete(data.callId)
      this.note(`→ ${data.tool} ${preview(visibleJson(input, 0))}`)
    }
    const note = noteOf(event)
    if (note !== undefined) this.note(note)
    if (type === "action.result") this.#noteFiles(event)
  }

  #noteFiles(event: SessionEvent): void {
    for (const { id, name = "A file", mediaType, bytes } of filesOf(event))
      this.note(`+ ${visible(name)} (${mediaType}, ${count(bytes, "byte")}) ${id}`)
  }

  #say(text: string): void {
    if (text === "") return
    process.stdout.write(inertProse(text))
    this.#isMidLine = !text.endsWith("\n")
  }
}
