import { type ActorTimers, type Invocations, type Journals, makeLogger } from "@evabus/agent-runtime"
import { storedError } from "@evabus/core"
import type { Change } from "@evabus/eventbus"
import type { Delivery, Executor } from "@evabus/scheduler"
import type { Ledger } from "../budget/Ledger.ts"
import type { Input } from "../machine/Inputs.ts"
import type { Providers } from "../model/Providers.ts"
import type { ParkedRuns } from "../tools/ParkedRuns.ts"
import type { Live } from "./Live.ts"
import type { Ticket, WaitingTurns } from "./WaitingTurns.ts"

/** What a tool's `ctx.invoke` and `ctx.emit` use. */
export interface ToolServices {
  readonly invocations: Invocations["Service"]
  readonly journals: Journals["Service"]
  readonly actorTimers: ActorTimers["Service"]
  readonly parked: ParkedRuns
  /** Without any, no tool can park, and so none is watched for what it does. */
  readonly hasWorkflows: boolean
}

/** What model calls go through. */
export interface ModelServices {
  readonly providers: Providers
  readonly ledger: Ledger
  readonly waitingTurns: WaitingTurns
}

/** What a command is run with. */
export interface Work extends ModelServices {
  readonly live: Live
  readonly delivery: Delivery
  readonly toolServices: ToolServices
  /** Aborted once the command is no longer wanted. */
  readonly signal: AbortSignal
  /** Aborted once the runtime starts to stop. */
  readonly draining: AbortSignal
  /** Gives the machine an input. False if it did not apply, or the command is no longer wanted. */
  report(this: void, input: Input, extra?: Change): boolean
  /** Starts no further command until `placeBack` resolves, since the turn's place is still lent. */
  awaitPlace(this: void, placeBack: Promise<void>): void
  /** Moves into the turn whichever queued messages belong there. */
  takeMessages(this: void): Promise<void>
}

/** The input that ends a command, and what else commits with it. */
export interface Outcome {
  readonly input: Input
  readonly extra?: Change
}

/** Ends a command that has to wait. The turn gives up its place, and is delivered again at `until` or sooner. */
export interface Suspended {
  /** What `status` says that it waits for. */
  readonly reason: "provider" | "budget"
  readonly until?: number | undefined
  /** Its place in the line that will wake it. */
  readonly ticket?: Ticket | undefined
}

/** Waits until all that the session has recorded is on disk. Nothing may touch the outside world before that. */
export const synced = async ({ live, signal }: Work): Promise<void> => {
  await live.executor.run(live.log.synced)
  signal.throwIfAborted()
}

/**
 * Runs `task` with a signal that aborts with `outer`, or when `deadline()` comes, which may move. It rejects at once
 * then, whether or not the task heeds the signal.
 */
export const supervised = async <A>(
  executor: Executor["Service"],
  outer: AbortSignal,
  limit: { deadline(): number; error(): Error },
  task: (signal: AbortSignal) => Promise<A>,
): Promise<A> => {
  outer.throwIfAborted()
  const controller = new AbortController()
  const { promise: aborted, reject } = Promise.withResolvers<never>()
  const abort = (reason: unknown): void => {
    reject(reason)
    controller.abort(reason)
  }
  const onOuter = (): void => abort(outer.reason)
  // A deadline is further away than the first one was only if the clock has been set back.
  const longest = limit.deadline() - executor.now()
  const watch = (deadline: number): (() => void) =>
    executor.after(Math.min(deadline - executor.now(), longest), () => {
      if (limit.deadline() === deadline) abort(limit.error())
      else cancel = watch(limit.deadline())
    })
  let cancel = watch(limit.deadline())
  outer.addEventListener("abort", onOuter)
  try {
    return await Promise.race([aborted, task(controller.signal)])
  } finally {
    cancel()
    outer.removeEventListener("abort", onOuter)
  }
}

/** Logs an error with its stack for the operator, and gives its redacted message, which anyone may be shown. */
export const logFailure = ({ executor, agent, id }: Live, what: string, thrown: unknown): string => {
  const { message, cause } = storedError(thrown, executor.redact)
  makeLogger(executor, { agent, session: id }).warn(`${what}: ${message}`, cause === undefined ? {} : { stack: cause })
  return message
}
