import { startWorker } from "@evabus/agent-runtime"
import { EvaError } from "@evabus/core"
import { driverError, type Expected, type Value } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { Rows } from "./Prepared.ts"
import { program } from "./write-worker.program.ts"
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

/** The first statement opens the file at `path`. */
export const makeWriteThread = Effect.fnUntraced(function* (
  path: string,
): Effect.fn.Return<WriteThread, never, Scope.Scope> {
  // Node 22 warns that `node:sqlite` is experimental, once in each thread.
  const env = { ...process.env, NODE_OPTIONS: "--no-warnings" }
  const worker = startWorker(program, { workerData: path, env })
  const waiting = new Map<number, (reply: Rows | Failure | EvaError) => void>()
  let requests = 0
  let ended: EvaError | undefined

  worker.on("message", ([id, reply]: [number, Rows | Failure]) => {
    const answer = waiting.get(id)!
    waiting.delete(id)
    if (waiting.size === 0) worker.unref()
    answer(reply)
  })
  const end = (reason: string): void => {
    ended ??= new EvaError({ kind: "unavailable", message: `The store failed: ${reason}.`, retryable: false })
    for (const answer of waiting.values()) answer(ended)
    waiting.clear()
  }
  worker.on("error", (error) => end(EvaError.from(error).message))
  const exited = new Promise<void>((resolve) => worker.once("exit", () => resolve(end("it is closed"))))
  yield* Effect.addFinalizer(() => Effect.promise(() => (worker.ref(), worker.postMessage([0, null]), exited)))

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
