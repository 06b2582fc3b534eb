import type { Change } from "@evabus/eventbus"
import type { Delivery, Host } from "@evabus/scheduler"
import type { Input } from "./Inputs.ts"
import type { Live } from "./Live.ts"

/** What a command is run with. */
export interface Work {
  readonly live: Live
  readonly delivery: Delivery
  /** Aborted once the command is no longer wanted. */
  readonly signal: AbortSignal
  /** Aborted once the runtime starts to stop. */
  readonly draining: AbortSignal
  /** Gives the machine an input. False if it did not apply, or the command is no longer wanted. */
  report(this: void, input: Input, extra?: Change): boolean
  /** Moves into the turn whichever queued messages belong there. */
  takeMessages(this: void): Promise<void>
}

/** The input that ends a command, and what else commits with it. */
export interface Outcome {
  readonly input: Input
  readonly extra?: Change
}

/** Waits until all that the session has recorded is on disk. Nothing may touch the outside world before that. */
export const synced = async ({ live: { kernel }, signal }: Work): Promise<void> => {
  await kernel.run(kernel.host.log.synced)
  signal.throwIfAborted()
}

/**
 * Runs `task` with a signal that aborts with `outer`, or when `deadline()` comes, which may move. It rejects at once
 * then, whether or not the task heeds the signal.
 */
export const supervised = async <A>(
  host: Host,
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
  const check = (): void => {
    if (host.now() >= limit.deadline()) abort(limit.error())
    else cancel = host.at(limit.deadline(), check)
  }
  let cancel = host.at(limit.deadline(), check)
  outer.addEventListener("abort", onOuter)
  try {
    return await Promise.race([aborted, task(controller.signal)])
  } finally {
    cancel()
    outer.removeEventListener("abort", onOuter)
  }
}
