import { type ReplyPart, resultText, type SessionData, type Usage } from "@evabus/core"
import type { Entry } from "@evabus/eventbus"
import { toSessionEvent } from "@evabus/session"
import { type Attributes, type Clean, type Observed, publisherOf, spanId, traceOf } from "./Spans.ts"

/** Bounds the memory of spans that never end here, as those of a session that is parked for good. */
const MAX_OPEN_SPANS = 10_000

/** The providers whose name in the GenAI conventions differs from the one in a model's ID. */
const providerNames = new Map([["google", "gcp.gemini"]])

type Details = Pick<Observed, "error" | "attributes" | "content">

const ownerOf = ({ topic }: Entry): string => topic.split("/")[3]!
const turnSpanOf = (entry: Entry): string => spanId(entry.causationId ?? entry.id, ownerOf(entry))

const spanOf = (
  begun: Entry | undefined,
  entry: Entry,
  operation: string,
  subject: string,
  details: Details,
): Observed => ({
  ...details,
  owner: ownerOf(entry),
  traceId: traceOf(entry),
  spanId: spanId(entry.key!, entry.seq),
  parentSpanId: turnSpanOf(entry),
  name: `${operation} ${subject}`.trim(),
  kind: operation === "chat" ? "client" : "internal",
  start: (begun ?? entry).time,
  end: entry.time,
  attributes: {
    "gen_ai.operation.name": operation,
    "gen_ai.agent.name": ownerOf(entry),
    "gen_ai.conversation.id": entry.key,
    ...details.attributes,
  },
})

const chatSpan = (
  begun: Entry | undefined,
  entry: Entry,
  usage: Usage | undefined,
  details: Omit<Details, "attributes">,
): Observed => {
  const built = begun && toSessionEvent(begun)
  const [provider, ...name] = built?.type === "context.built" ? built.data.model.split("/") : []
  const attributes: Attributes = {
    "gen_ai.provider.name": provider && (providerNames.get(provider) ?? provider),
    "gen_ai.request.model": provider && name.join("/"),
    "gen_ai.usage.input_tokens": usage?.input,
    "gen_ai.usage.output_tokens": usage?.output,
    "gen_ai.usage.cache_read.input_tokens": usage?.cacheRead,
    "gen_ai.usage.cache_write.input_tokens": usage?.cacheWrite,
    "gen_ai.usage.reasoning.output_tokens": usage?.reasoning,
  }
  return spanOf(begun, entry, "chat", name.join("/"), { ...details, attributes })
}

const failure = (error: string, message: string | undefined): Omit<Details, "attributes"> => ({
  error,
  content: (clean) => ({ "exception.message": clean(message) }),
})

const partsOf = (content: ReadonlyArray<ReplyPart>, clean: Clean): Array<object> =>
  content.flatMap((part): Array<object> => {
    if (part.type === "text") return [{ type: "text", content: clean(part.text) }]
    if (part.type !== "tool-call") return []
    return [{ type: "tool_call", id: clean(part.id), name: clean(part.name), arguments: clean(part.arguments) }]
  })

/** A reply that ran out of tokens ends its turn in the very next event. */
const outputMessages = (
  { text, content = [{ type: "text", text }] }: SessionData["message.completed"],
  next: Entry | undefined,
  clean: Clean,
): string => {
  const after = next && toSessionEvent(next)
  const isCut = after?.type === "turn.completed" && after.data.stopReason === "limit"
  const finish_reason = isCut ? "length" : after?.type === "actions.requested" ? "tool_call" : "stop"
  return JSON.stringify([{ role: "assistant", parts: partsOf(content, clean), finish_reason }])
}

const turnSpan = (
  asked: Entry | undefined,
  entry: Entry,
  { stopReason, error }: SessionData["turn.completed"],
): Observed => {
  const event = asked && toSessionEvent(asked)
  const question = event?.type === "user.message" ? event.data : undefined
  return {
    ...spanOf(asked, entry, "invoke_agent", ownerOf(entry), {
      error: error?.kind,
      attributes: { "eva.stop_reason": stopReason },
      content: (clean) => ({
        "gen_ai.input.messages":
          question &&
          JSON.stringify([{ role: "user", parts: partsOf([{ type: "text", text: question.text }], clean) }]),
      }),
    }),
    spanId: turnSpanOf(entry),
    parentSpanId: asked && publisherOf(asked, question?.event ? ownerOf(entry) : undefined),
  }
}

/** Makes the spans of turns, model calls and tool calls from session events, by the GenAI conventions. */
export class SessionSpans {
  /** The event that began each open span. A span whose start was forgotten gets a duration of zero. */
  readonly #begun = new Map<string, Entry>()

  /** The spans that `entry` ends. `next` is the event after it in its commit, if that is of the same session. */
  observe(entry: Entry, next: Entry | undefined): Array<Observed> {
    const { type, data } = toSessionEvent(entry)
    const { key: session } = entry
    switch (type) {
      case "user.message":
        return this.#begin(`message ${session} ${entry.id}`, entry)
      case "context.built":
        return this.#begin(`model ${session}`, entry)
      case "tool.started":
        return this.#begin(`tool ${session} ${data.callId}`, entry)

      case "model.retried":
        return [
          chatSpan(this.#end(`model ${session}`), entry, data.usage, failure(data.error.kind, data.error.message)),
        ]
      case "message.completed":
        return [
          chatSpan(this.#end(`model ${session}`), entry, data.usage, {
            error: undefined,
            content: (clean) => ({ "gen_ai.output.messages": outputMessages(data, next, clean) }),
          }),
        ]
      case "action.result":
        return [
          spanOf(this.#end(`tool ${session} ${data.callId}`), entry, "execute_tool", data.tool, {
            error: data.status === "ok" ? undefined : data.status,
            attributes: { "gen_ai.tool.name": data.tool, "gen_ai.tool.call.id": data.callId },
            content: (clean) => ({ "gen_ai.tool.call.result": clean(resultText(data)) }),
          }),
        ]
      case "turn.completed": {
        const turn = turnSpan(this.#end(`message ${session} ${entry.causationId}`), entry, data)
        // A model call that failed for good, or was cancelled, has no event of its own.
        const call = this.#end(`model ${session}`)
        if (!call) return [turn]
        return [
          chatSpan(call, entry, data.usage, failure(data.error?.kind ?? data.stopReason, data.error?.message)),
          turn,
        ]
      }
      default:
        return []
    }
  }

  #begin(id: string, entry: Entry): [] {
    this.#begun.set(id, entry)
    if (this.#begun.size > MAX_OPEN_SPANS) this.#begun.delete(this.#begun.keys().next().value!)
    return []
  }

  #end(id: string): Entry | undefined {
    const begun = this.#begun.get(id)
    this.#begun.delete(id)
    return begun
  }
}
