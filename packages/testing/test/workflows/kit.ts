import { defineWorkflow, type RunDetails, type WorkflowOptions } from "evabus"
import { onTestFinished } from "vitest"
import { createTestRuntime, type TestRuntimeOptions } from "../../src/index.ts"

type Options = WorkflowOptions<string>

/** A runtime with one workflow, `flow`, which each event on `/go` starts. */
export const setUp = async (
  run: NonNullable<Options["run"]>,
  options: Omit<Options, "run"> = {},
  rest: Pick<Extract<TestRuntimeOptions, { actors?: unknown }>, "actors" | "patience"> = {},
) => {
  const flow = defineWorkflow({ on: "/go", ...options, run })
  const eva = await createTestRuntime({ logLevel: "none", ...rest, workflows: { flow } })
  onTestFinished(() => eva.close())
  const send = async (topic: string, payload: unknown = null, key: string | undefined = "k") => {
    const { seq } = await eva.publish({ topic, payload, key })
    await eva.settle()
    return seq
  }
  const go = async (payload: unknown = null, key = "k") => `flow:${await send("/go", payload, key)}`
  const get = (id: string): Promise<RunDetails> => eva.runs.get(id)
  const payloads = async (pattern: string) => (await eva.published(pattern)).map(({ payload }) => payload)
  return { eva, send, go, get, payloads }
}

type Eva = Awaited<ReturnType<typeof setUp>>["eva"]

/** The ways in which a run can spend the time between two events. */
export const PAUSES: Array<[name: string, pause: (eva: Eva) => Promise<unknown>]> = [
  ["in memory", (eva) => eva.settle()],
  ["on disk", (eva) => eva.advance("2 seconds")],
  ["across a restart", async (eva) => (await eva.restart(), eva.settle())],
  ["across a crash", async (eva) => (await eva.crash(), await eva.restart(), eva.settle())],
]
