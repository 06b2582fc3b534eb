import { EvaError } from "@evabus/core"
import { expect, test } from "vitest"
import { ask, setUp } from "./harness.ts"
import type { Api } from "./servers/index.ts"
import { chatChunk } from "./servers/openai-chat.ts"

const output = [{ type: "message", content: [{ type: "output_text", text: "Half" }] }]

/** A stream that says "Half", calls nothing, and ends for `reason`. */
const streams: Record<Api, (reason: string) => Array<object | string>> = {
  anthropic: (stop_reason) => [
    { type: "content_block_start", index: 0, content_block: { type: "text", text: "Half" } },
    { type: "message_delta", delta: { stop_reason } },
    { type: "message_stop" },
  ],
  "openai-chat": (reasons) => [
    chatChunk({ content: "Half" }),
    ...reasons.split("+").map((reason) => chatChunk({}, reason)),
    "[DONE]",
  ],
  "openai-responses": (ending) => {
    const [event, status, reason] = ending.split("/")
    const response = { output, status: status || undefined, incomplete_details: reason ? { reason } : null }
    return [{ type: `response.${event}`, response }]
  },
  google: (finishReason) => [{ candidates: [{ content: { parts: [{ text: "Half" }] }, finishReason }] }],
}

const outcomes: Record<Api, Record<string, string>> = {
  anthropic: {
    stop: "end_turn stop_sequence",
    length: "max_tokens",
    refusal: "refusal",
    overflow: "model_context_window_exceeded",
    retry: "tool_use pause_turn schema_enforcement_failed something_new",
  },
  "openai-chat": {
    stop: "stop STOP eos eos_token end_turn stop_sequence",
    length: "length max_tokens length+stop",
    refusal: "content_filter sensitive stop+content_filter",
    overflow: "model_length model_context_window_exceeded",
    retry: "tool_calls function_call error abort network_error insufficient_system_resource something_new error+stop",
  },
  "openai-responses": {
    stop: "completed/completed completed",
    length: "incomplete/incomplete/max_output_tokens completed/incomplete/max_output_tokens",
    refusal: "incomplete/incomplete/content_filter",
    retry:
      "incomplete incomplete/incomplete/max_messages incomplete/incomplete/steered completed/failed " +
      "incomplete/incomplete/reasoning_deadline_exceeded completed/cancelled completed/in_progress",
  },
  google: {
    stop: "STOP",
    length: "MAX_TOKENS CONTINUATION",
    refusal: "SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII IMAGE_SAFETY ESCALATION MODEL_ARMOR",
    retry: "OTHER FINISH_REASON_UNSPECIFIED MALFORMED_FUNCTION_CALL UNEXPECTED_TOOL_CALL NO_IMAGE SOMETHING_NEW",
  },
}

const remedy = (thrown: unknown): string => {
  const { context, retryable, message } = EvaError.from(thrown)
  return context?.["overflow"] ? "overflow" : retryable ? "retry" : message
}

test.each(["anthropic", "openai-chat", "openai-responses", "google"] as const)(
  "%s: only a finish that the vendor calls normal gives a whole reply",
  async (api) => {
    const { server, model } = await setUp(api)
    for (const [outcome, reasons] of Object.entries(outcomes[api])) {
      for (const reason of reasons.split(" ")) {
        server.enqueue({ events: streams[api](reason) })
        expect.soft(await ask(model).then(({ finish }) => finish, remedy), reason).toBe(outcome)
      }
    }
  },
)
