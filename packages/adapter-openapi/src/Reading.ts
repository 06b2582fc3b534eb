import { startWorker } from "@evabus/agent-runtime"
import { invalid, type JsonObject } from "@evabus/core"
import type { Dropped } from "@evabus/toolbox"
import { once } from "node:events"
import type { Given } from "./Given.ts"
import type { Operation } from "./Operations.ts"

/** A larger document is read in a thread of its own. A smaller one is read sooner than a thread starts. */
const MAX_INLINE_BYTES = { json: 256 * 1024, yaml: 32 * 1024 }

export interface Job {
  readonly bytes: Uint8Array
  readonly given: Given
}

/** Each schema is JSON text, which passes between threads quickly. Most are never used. */
export type Result =
  | {
      readonly operations: ReadonlyArray<Omit<Operation, "inputSchema"> & { readonly schema: string }>
      readonly dropped: ReadonlyArray<Dropped>
    }
  | { readonly problem: string }

const inWorker = async (job: Job, signal: AbortSignal): Promise<Result> => {
  const worker = startWorker((await import("./openapi-worker.program.ts")).program, { workerData: job })
  const [result] = await once(worker, "message", { signal }).finally(() => void worker.terminate())
  return result
}

/** A document's operations by name, read without holding up the event loop. */
export const readDocument = async (
  job: Job,
  signal: AbortSignal,
): Promise<{ operations: Map<string, Operation>; dropped: ReadonlyArray<Dropped> }> => {
  const format = job.bytes[0] === "{".charCodeAt(0) ? "json" : "yaml"
  const result =
    job.bytes.length > MAX_INLINE_BYTES[format] ? await inWorker(job, signal) : (await import("./Job.ts")).runJob(job)
  if ("problem" in result) throw invalid(result.problem)
  const operations = result.operations.map(({ schema, ...rest }): [string, Operation] => {
    let parsed: JsonObject | undefined
    return [
      rest.name,
      {
        ...rest,
        get inputSchema(): JsonObject {
          return (parsed ??= JSON.parse(schema))
        },
      },
    ]
  })
  return { operations: new Map(operations), dropped: result.dropped }
}
