import { EvaError } from "@evabus/core"
import { driverError, type Expected, type Value } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { Rows } from "./Prepared.ts"
import { keepThread, takeThread } from "./SpareThreads.ts"
import type { Failure, Request } from "./write-worker.ts"

export interface Statement {
  readonly sql: string
  readonly parameters: ReadonlyArray<Value>
  readonly expected?: Expected
}

/** The one connection that writes. It has a thread of its own, so that the event loop waits for no sync or checkpoint. */
export interface WriteThread {
  /** Runs statements in order, and gives the last one's rows. The first that fails rolls back any transaction. */
  run(this: void, statements: ReadonlyArray<Statement>): Effect.Effect<Rows, EvaError>
  /** Copies the store to `path` in steps, between which statements go on. */
  copyTo(this: void, path: string): Effect.Effect<unknown, EvaError>
}

const failed = (reason: string): EvaError =>
  new EvaError({ kind: "unavailable", message: `The store failed: ${reason}.`, retryable: false })

/** The first statement opens the file at `path`. */
export const makeWriteThread = Effect.fnUntraced(function* (
  path: string,
): Effect.fn.Return<WriteThread, never, Scope.Scope> {
  const worker = takeThread()
  worker.postMessage(path)
  const waiting = new Map<number, (reply: Rows | Failure | EvaError) => void>()
  let requests = 0
  let ended: EvaError | undefined

  const onReply = ([id, reply]: [number, Rows | Failure]): void => {
    const answer = waiting.get(id)!
    waiting.delete(id)
    if (waiting.size === 0) worker.unref()
    answer(reply)
  }
  const end = (reason: string): void => {
    ended ??= failed(reason)
    for (const answer of waiting.values()) answer(ended)
    waiting.clear()
  }
  const onError = (error: unknown): void => end(EvaError.from(error).message)
  const onExit = (): void => end("it is closed")
  worker.on("message", onReply).on("error", onError).on("exit", onExit)
  const close = async (): Promise<void> => {
    if (ended) return
    // From here on no statement is sent, since it would open the store again.
    ended = failed("it is closed")
    worker.postMessage([0, null])
    worker.ref()
    const reply = await new Promise((resolve) => waiting.set(0, resolve))
    if (Array.isArray(reply)) keepThread(worker.off("message", onReply).off("error", onError).off("exit", onExit))
  }
  yield* Effect.addFinalizer(() => Effect.promise(close))

  // The caller must learn whether its commit was made, so it cannot be interrupted.
  const ask = (request: Request, statements: ReadonlyArray<Statement> = []): Effect.Effect<Rows, EvaError> =>
    Effect.uninterruptible(
      Effect.callback((resume) => {
        if (ended) return resume(Effect.fail(ended))
        worker.postMessage([++requests, request])
        worker.ref()
        waiting.set(requests, (reply) => {
          if (Array.isArray(reply)) return resume(Effect.succeed(reply))
          if (reply instanceof EvaError) return resume(Effect.fail(reply))
          resume(Effect.fail(statements[reply.unmet ?? -1]?.expected?.error ?? driverError(reply)))
        })
      }),
    )
  return {
    run: (statements) =>
      ask(
        statements.map(({ sql, parameters, expected }) => [sql, parameters, expected?.least ?? 0]),
        statements,
      ),
    copyTo: ask,
  }
})
