import type { ReplyPart } from "@evabus/core"
import type { Model, ModelCall, ModelMessage, ModelReply } from "@evabus/session"
import { opaqueOf } from "./History.ts"
import { memoize } from "./Json.ts"

const OPEN = "<think>"
const CLOSE = "</think>"

/** How many characters at the end of `text` could be the start of the closing tag. */
const partialClose = (text: string): number => {
  const start = text.lastIndexOf("<")
  return start >= 0 && CLOSE.startsWith(text.slice(start)) ? text.length - start : 0
}

/** Parts a leading `<think>` block from the rest of a text that comes in pieces, which may be cut anywhere. */
class Splitter {
  /** `gap` is the white space after the block. */
  #place: "start" | "thought" | "gap" | "answer" = "start"
  #held = ""
  #isTagged = false
  /** The prompt ended with the opening tag, so the text begins inside the block. */
  #isOpened: boolean
  readonly #emit: ModelCall["onDelta"]
  thought = ""
  answer = ""

  constructor(isOpened: boolean, emit: ModelCall["onDelta"]) {
    this.#isOpened = isOpened
    this.#emit = emit
  }

  /** Whether the text had a block. */
  get isTagged(): boolean {
    return this.#isTagged
  }

  /** The server has taken the reasoning out itself. */
  sawReasoning(): void {
    this.#isOpened = false
  }

  add(piece: string): void {
    let text = this.#held + piece
    this.#held = ""
    if (this.#place === "start") {
      const begun = text.trimStart()
      if (begun.length < OPEN.length && OPEN.startsWith(begun)) return void (this.#held = text)
      this.#isTagged = begun.startsWith(OPEN)
      this.#place = this.#isTagged || this.#isOpened ? "thought" : "answer"
      if (this.#isTagged) text = begun.slice(OPEN.length)
    }
    if (this.#place === "thought") {
      const close = text.indexOf(CLOSE)
      const end = close < 0 ? text.length - partialClose(text) : close
      this.#give("reasoning", text.slice(0, end))
      if (close < 0) return void (this.#held = text.slice(end))
      text = text.slice(end + CLOSE.length)
      this.#isTagged = true
      this.#place = "gap"
    }
    if (this.#place === "gap") text = text.trimStart()
    if (text === "") return
    this.#place = "answer"
    this.#give("text", text)
  }

  end(finish: ModelReply["finish"]): void {
    this.#give(this.#place === "thought" ? "reasoning" : "text", this.#held)
    if (this.#isTagged || this.thought === "") return
    // With no tag at all, a whole reply was an answer after all, and one that was cut off never got that far.
    if (finish === "length") this.#isTagged = true
    else this.#give("text", this.thought)
  }

  #give(kind: "text" | "reasoning", text: string): void {
    if (text === "") return
    if (kind === "text") this.answer += text
    else this.thought += text
    this.#emit(kind, text)
  }
}

const isBlock = (part: ReplyPart): boolean => part.type === "reasoning" && opaqueOf(part)["tag"] === OPEN

/** The block goes back as it came. Chat templates drop it where the model should not see it, and MiniMax needs it. */
const withBlock = memoize((message: Extract<ModelMessage, { role: "assistant" }>): ModelMessage => {
  const content = message.content.flatMap((part, index, all): Array<ReplyPart> => {
    const [previous, next] = [all[index - 1], all[index + 1]]
    if (part.type === "text" && previous && isBlock(previous)) return []
    if (part.type !== "reasoning" || !isBlock(part)) return [part]
    const answer = next?.type === "text" ? next : { type: "text" as const, text: "" }
    return [{ ...answer, text: `${OPEN}${part.text}${CLOSE}\n\n${answer.text}` }]
  })
  return { role: "assistant", content }
})

const splitReply = (reply: ModelReply, isOpened: boolean): ModelReply => {
  const index = reply.content.findIndex(({ type }) => type === "text")
  const part = reply.content[index]
  if (part?.type !== "text") return reply
  const splitter = new Splitter(isOpened, () => {})
  if (reply.content.some(({ type }) => type === "reasoning")) splitter.sawReasoning()
  splitter.add(part.text)
  splitter.end(reply.finish)
  if (!splitter.isTagged) return reply
  const block: ReplyPart = { type: "reasoning", text: splitter.thought, opaque: { tag: OPEN } }
  const answer = splitter.answer ? [{ ...part, text: splitter.answer }] : []
  return { ...reply, content: reply.content.toSpliced(index, 1, block, ...answer) }
}

/** A server with no reasoning parser leaves an open model's reasoning at the start of its text. This takes it out. */
export const withThinkTags =
  (generate: Model["generate"], isOpened: boolean): Model["generate"] =>
  async (request, call) => {
    let heard = false
    const stream = new Splitter(isOpened, (kind, text) => {
      heard = true
      call.onDelta(kind, text)
    })
    const onDelta: ModelCall["onDelta"] = (kind, text) => {
      heard = false
      if (kind === "text") stream.add(text)
      else if (text) stream.sawReasoning()
      // A piece that is held back is still a sign of life.
      if (!heard) call.onDelta(kind, kind === "text" ? "" : text)
    }
    const reply = await generate(
      {
        ...request,
        messages: request.messages.map((message) =>
          message.role === "assistant" && message.content.some(isBlock) ? withBlock(message) : message,
        ),
      },
      { ...call, onDelta },
    )
    stream.end(reply.finish)
    return splitReply(reply, isOpened)
  }
