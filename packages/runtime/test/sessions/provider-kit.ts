import type { Script } from "@evabus/adapter-models"
import type { ErrorInit } from "@evabus/core"
import { createTestRuntime, type TestRuntime } from "@evabus/testing"
import { onTestFinished } from "vitest"
import {
  type AgentOptions,
  defineAgent,
  EvaError,
  type Model,
  type ModelRequest,
  scriptedModel,
} from "../../src/index.ts"

/** An error in words that no table knows. */
export const failure = (kind: ErrorInit["kind"], more: Partial<ErrorInit> = {}): EvaError =>
  new EvaError({ kind, message: "Nein.", ...more })

/** A runtime on a virtual clock. Each agent takes the events on `/<its name>`, and replies on `/out`. */
export const world = async (agents: Record<string, AgentOptions>, seed = 1): Promise<TestRuntime> => {
  const message = ({ payload }: { payload: unknown }): string => String(payload)
  const defined = Object.entries(agents).map(
    ([name, options]) => [name, defineAgent({ on: `/${name}`, reply: "/out", message, ...options })] as const,
  )
  const eva = await createTestRuntime({ seed, agents: Object.fromEntries(defined) })
  onTestFinished(() => eva.close())
  return eva
}

/** The whole of a request's history as text. */
export const shown = (request: ModelRequest | undefined): string => JSON.stringify(request?.messages)

export const isSummary = ({ system }: ModelRequest): boolean => system.startsWith("You condense")

/** A model that throws what `refuse` gives, and otherwise plays `script`. It keeps every request. */
export const picky = (
  refuse: (request: ModelRequest) => EvaError | false | undefined,
  script: Exclude<Script, ReadonlyArray<unknown>> = () => "ok",
  more: Partial<Model> = {},
): Model & { requests: Array<ModelRequest> } => {
  const inner = scriptedModel((request) => (isSummary(request) ? "A summary." : script(request)))
  const requests: Array<ModelRequest> = []
  return {
    ...inner,
    id: "house/m",
    ...more,
    requests,
    async generate(request, call) {
      requests.push(request)
      const error = refuse(request)
      if (error) throw error
      return inner.generate(request, call)
    },
  }
}
