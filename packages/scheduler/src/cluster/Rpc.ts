import { decodeJson, type ErrorJson, EvaError, publicError, unavailable } from "@evabus/core"
import type { Peers } from "@evabus/eventbus"
import * as Cause from "effect/Cause"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Queue from "effect/Queue"
import type * as Result from "effect/Result"
import type { Executor } from "../time/Executor.ts"

/** A call may take any time, for as long as its node keeps saying that it is at work. */
const MAX_SILENCE_MILLIS = 5000
const HEARTBEAT_MILLIS = 1000
const [ASKED, ANSWERED] = ["call", "reply"]

type Reply =
  | { readonly status: "working" }
  | { readonly status: "done"; readonly answer: unknown }
  | { readonly status: "failed"; readonly error: ErrorJson }

interface Offer {
  procedure(request: unknown): Effect.Effect<unknown, EvaError>
  isCurrent(): boolean
}

/** Runs a procedure on the node with this address, which may be this one. */
export type Call<Request, Answer> = (node: string, request: Request) => Effect.Effect<Answer, EvaError>

/**
 * Procedures that nodes run for each other, for whatever reads or changes a node's memory. Requests and answers travel
 * as JSON. A call is not stored: one that fails as `unavailable` may or may not have run.
 */
export class Rpc extends Context.Service<
  Rpc,
  {
    /**
     * Offers `procedure` to the other nodes, and returns the function that calls theirs. Where each generation offers its
     * own under one name, the newest that `isCurrent` answers.
     */
    offer<Request, Answer>(
      name: string,
      procedure: (request: Request) => Effect.Effect<Answer, EvaError>,
      isCurrent?: () => boolean,
    ): Call<Request, Answer>
    /** Makes `call` on all the other nodes at once, and returns each node's result by its address. */
    toOthers<Request, Answer>(
      call: Call<Request, Answer>,
      request: Request,
    ): Effect.Effect<Map<string, Result.Result<Answer, EvaError>>, EvaError>
  }
>()("evabus/Rpc") {}

/** `Rpc` over the messages that nodes pass each other. Until `hasStarted`, callers are told that this node is starting. */
export const makeRpc = (peers: Peers, executor: Executor["Service"], hasStarted: () => boolean): Rpc["Service"] => {
  const offers = new Map<string, Array<Offer>>()
  const inboxes = new Map<number, Queue.Queue<Reply>>()

  peers.hear(ASKED, (text, from) => {
    const { id, name, request } = decodeJson<{ id: number; name: string; request: unknown }>(text)
    const reply = (reply: Reply): void => peers.tell(ANSWERED, JSON.stringify({ id, reply }), from)
    const offer = offers.get(name)?.findLast((each) => each.isCurrent())
    const work =
      offer && hasStarted()
        ? Effect.suspend(() => offer.procedure(request))
        : Effect.fail(unavailable(`The node ${peers.self} is starting, or runs other code.`))
    const heartbeat = Effect.forever(Effect.map(Effect.sleep(HEARTBEAT_MILLIS), () => reply({ status: "working" })))
    const answer = Effect.matchCause(Effect.raceFirst(work, heartbeat), {
      onSuccess: (answer) => reply({ status: "done", answer }),
      onFailure: (cause) => {
        if (Cause.hasInterrupts(cause)) return
        reply({ status: "failed", error: publicError(Cause.squash(cause), executor.redact) })
      },
    })
    executor.fork(answer)
  })
  peers.hear(ANSWERED, (text) => {
    const { id, reply } = decodeJson<{ id: number; reply: Reply }>(text)
    const inbox = inboxes.get(id)
    if (inbox) Queue.offerUnsafe(inbox, reply)
  })

  const ask = (node: string, name: string, request: unknown): Effect.Effect<unknown, EvaError> => {
    const id = executor.chance()
    return Effect.gen(function* () {
      const inbox = yield* Queue.make<Reply>()
      inboxes.set(id, inbox)
      peers.tell(ASKED, JSON.stringify({ id, name, request }), node)
      for (;;) {
        const reply = yield* Effect.timeoutOrElse(Queue.take(inbox), {
          duration: MAX_SILENCE_MILLIS,
          orElse: () => Effect.fail(unavailable(`The node ${node} did not answer.`)),
        })
        if (reply.status === "failed") return yield* new EvaError(reply.error)
        if (reply.status === "done") return reply.answer
      }
    }).pipe(Effect.ensuring(Effect.sync(() => inboxes.delete(id))))
  }

  return {
    offer(name, procedure, isCurrent = () => true) {
      offers.set(name, [...(offers.get(name)?.filter((each) => each.isCurrent()) ?? []), { procedure, isCurrent }])
      // Every node offers the same procedure under one name.
      return (node, request) =>
        node === peers.self ? procedure(request) : (ask(node, name, request) as ReturnType<typeof procedure>)
    },
    toOthers: Effect.fnUntraced(function* (call, request) {
      const nodes = (yield* peers.others).toSorted()
      const calls = nodes.map((node) =>
        Effect.map(Effect.result(call(node, request)), (result) => [node, result] as const),
      )
      return new Map(yield* Effect.all(calls, { concurrency: "unbounded" }))
    }),
  }
}
