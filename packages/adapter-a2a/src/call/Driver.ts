import { decodeJson, EvaError, type Json } from "@evabus/core"
import type { Model, ModelMessage } from "@evabus/session"
import * as Schema from "effect/Schema"

// A remote agent's session has this program for its model. Each reply follows from the results so far, and the session
// records every one of them, so a restart goes on from the last.

export const SEND = "a2a_send"
export const WAIT = "a2a_wait"
const ASK = "ask_question"

/** A remote task. `asked` names the status whose question has been put to a person. */
const TaskRef = Schema.Struct({ id: Schema.String, contextId: Schema.String, asked: Schema.optionalKey(Schema.String) })
export type TaskRef = typeof TaskRef.Type

/** `step` tells calls apart, which the session would otherwise take for a model that repeats itself. */
export const Send = Schema.Struct({
  message: Schema.String,
  /** The names of the files that go with the first message, for whoever approves it. */
  files: Schema.optionalKey(Schema.Array(Schema.String)),
  /** Absent for the first message. */
  task: Schema.optionalKey(TaskRef),
  step: Schema.Int,
})
export type Send = typeof Send.Type

export const Wait = Schema.Struct({ task: TaskRef, step: Schema.Int })
export type Wait = typeof Wait.Type

/** What a tool has found. Where it has `task`, that task may still be at work. */
export type Progress =
  | { readonly next: "wait"; readonly task: TaskRef }
  | { readonly next: "ask"; readonly task: TaskRef; readonly question: string }
  /** The tool has done nothing, and is called again once the person has answered. */
  | { readonly next: "sign-in"; readonly question: string }
  | { readonly next: "answer"; readonly text: string; readonly sendToUser: true }
  /** With `mayHaveArrived`, the first message may have begun a task whose ID is not known. */
  | { readonly next: "fail"; readonly reason: string; readonly task?: TaskRef; readonly mayHaveArrived?: true }

interface Call {
  readonly name: string
  readonly input: Readonly<Record<string, Json>>
}

const failure = (message: string): EvaError =>
  new EvaError({ kind: "unavailable", retryable: false, message, context: { final: true } })

/** The next call, or the final answer. */
const decide = (messages: ReadonlyArray<ModelMessage>): Call | string => {
  const calls = messages.flatMap((message) =>
    message.role === "assistant" ? message.content.filter((each) => each.type === "tool-call") : [],
  )
  const results = messages.flatMap((message) => (message.role === "tool" ? message.results : []))
  const [step, last] = [results.length, results.at(-1)]
  if (!last) {
    const content = messages[0]?.role === "user" ? messages[0].content : []
    const message = content.flatMap((each) => (each.type === "text" ? each.text : [])).join("\n\n")
    const files = content.flatMap((each) => (each.type === "text" ? [] : (each.name ?? each.mediaType)))
    return { name: SEND, input: { message, ...(files.length > 0 && { files }), step } }
  }
  if (last.isError) throw failure(last.text)

  const answer = last.name === ASK ? last.text : undefined
  const at = answer === undefined ? -1 : -2
  const progress = decodeJson<Progress>(results.at(at)!.text)
  if (progress.next === "answer") return progress.text
  if (progress.next === "fail") throw failure(progress.reason)
  if (progress.next === "wait") return { name: WAIT, input: { task: progress.task, step } }
  if (answer === undefined) return { name: ASK, input: { question: progress.question } }
  if (progress.next === "ask") return { name: SEND, input: { message: answer, task: progress.task, step } }
  const again = calls.at(at)!
  return { name: again.name, input: { ...decodeJson<Call["input"]>(again.arguments), step } }
}

export const driver: Model = {
  id: "a2a/remote",
  contextWindowTokens: Number.MAX_SAFE_INTEGER,
  prices: { input: 0, output: 0 },
  generate: ({ messages }) =>
    Promise.resolve(messages)
      .then(decide)
      .then((next) => ({
        content: [
          typeof next === "string"
            ? { type: "text", text: next }
            : { type: "tool-call", id: "", name: next.name, arguments: JSON.stringify(next.input) },
        ],
        finish: "stop",
        usage: { input: 0, output: 0 },
      })),
}
