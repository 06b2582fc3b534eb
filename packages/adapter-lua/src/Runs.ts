import type { ActorContext, CallOptions } from "@evabus/agent-runtime"
import { ErrorJson, ErrorKind, EvaError, type Json, unavailable } from "@evabus/core"
import * as Schema from "effect/Schema"
import { isDeepStrictEqual } from "node:util"
import type { Answer, Call, Ending, Reply } from "./Protocol.ts"
import type { Thread } from "./Thread.ts"

type Context = ActorContext<unknown>

/** The error that a script raised. As with any other throw, an error that names no kind is retried. */
const raised = ({ error }: Extract<Ending, { end: "failed" }>): EvaError => {
  const { kind, message } = error
  const plain = new EvaError({ kind: "internal", message, retryable: error.retryable !== false })
  if (!Schema.is(ErrorKind)(kind)) return plain
  const full = new EvaError({ ...error, kind })
  return Schema.is(ErrorJson)(full.toJSON()) ? full : plain
}

const split = (reply: Reply): [calls: Array<Call>, ending: Ending] =>
  // The type of `Reply` says which is last, but `slice` and `at` lose that.
  [reply.slice(0, -1) as Array<Call>, reply.at(-1) as Ending]

/** What a command that cannot wait gave. */
export const outputOf = (reply: Reply): unknown => {
  const [, ending] = split(reply)
  if (ending.end === "failed") throw raised(ending)
  return ending.end === "returned" ? ending.output : undefined
}

const apply = (call: Call, ctx: Context): void => {
  try {
    if (call.call === "emit") ctx.emit(call.topic, call.payload, call.options)
    else if (call.call === "set") ctx.timer.set(call.name, call.delay, call.payload)
    else if (call.call === "cancel") ctx.timer.cancel(call.name)
    else if ("message" in call) ctx.log[call.call](call.message, call.fields)
  } catch (thrown) {
    const error = EvaError.from(thrown)
    throw new EvaError({ ...error.toJSON(), message: call.at + error.message })
  }
}

const invoke = (request: Record<string, Json>, ctx: Context): Promise<Answer> =>
  // `invoke` checks its request.
  ctx.invoke(request as unknown as Omit<CallOptions, "replyTo">).then(
    (output) => ({ output }),
    (error: unknown) => ({ error: EvaError.from(error).toJSON() }),
  )

type Request = Record<string, Json>

/**
 * Takes from `earlier` the answer that this very request had before the run started over. The order of `pairs` and
 * the values of `math.random` may have changed since, so the position of a request says nothing.
 */
const claim = (earlier: Array<readonly [Request, Answer]>, request: Request): Answer | undefined => {
  const find = (...fields: Array<string>): number =>
    earlier.findIndex(([each]) => fields.every((field) => isDeepStrictEqual(each[field], request[field])))
  const isNamed = request["name"] !== undefined
  const index = isNamed ? find("name") : find("name", "target", "key", "input")
  if (index >= 0) return earlier.splice(index, 1)[0]![1]
  if (isNamed || find("name", "target", "key") < 0) return undefined
  // This may be a new call or a changed one. The next attempt checks it against the stored invocations.
  throw unavailable("The script started over, and its invocations differed. Give each a name.")
}

/** Runs one of a script's handlers to its end, making the invocations that it waits for. */
export const runHandler = async (
  thread: Thread,
  start: { readonly do: "on_event" | "on_batch" | "on_timer"; readonly id: number; readonly argument: object },
  ctx: Context,
): Promise<unknown> => {
  const { id } = start
  const command = { ...start, ctx: { state: ctx.state, key: ctx.key, tenant: ctx.tenant, attempt: ctx.attempt } }
  const answered: Array<readonly [Request, Answer]> = []

  // If another event ends the worker, this run starts over, and is given the answers that it already had.
  for (;;) {
    const earlier = [...answered]
    const effects: Array<Call> = []
    for (let reply = await thread.send(command); ;) {
      const [calls, ending] = split(reply)
      for (const call of calls) {
        if ("message" in call) apply(call, ctx)
        else effects.push(call)
      }
      if (ending.end === "lost") break
      if (ending.end === "failed") throw raised(ending)
      if (ending.end === "returned") {
        for (const call of effects) apply(call, ctx)
        ctx.state = ending.state
        return ending.output
      }

      const { request } = ending
      const known = claim(earlier, request)
      const answer = known ?? (await invoke(request, ctx))
      if (!known) answered.push([request, answer])
      if (ctx.signal.aborted) return thread.drop(id)
      reply = await thread.send({ do: "resume", id, answer })
    }
  }
}
