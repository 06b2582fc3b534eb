import { type ProviderConfig, resolveModel } from "@evabus/adapter-models"
import { layerSqliteInMemory } from "@evabus/adapter-sqlite"
import { HoldsConnections } from "@evabus/channel"
import { EvaError, invalid, spellOut } from "@evabus/core"
import { layerQuiet, modules, setUp, startRuntime } from "@evabus/runtime/ports"
import { type Model, parseModel } from "@evabus/session"
import * as Layer from "effect/Layer"
import { once } from "node:events"
import { rmSync } from "node:fs"
import { converse } from "./Conversation.ts"
import { defineEval, type Eval, isEval, parseEval } from "./Eval.ts"
import { awaited } from "../Simulate.ts"
import { applyStubs } from "../world/Stubs.ts"
import { type Definitions, scratchFolder, servicesOf, unexported } from "../world/Subject.ts"

export interface EvalResult {
  readonly name: string
  readonly description?: string | undefined
  readonly ok: boolean
  readonly repeats: number
  readonly passed: number
  /** Why each of the others failed. */
  readonly failures: ReadonlyArray<string>
  /** The agent's, over all repeats. */
  readonly tokens: number
  readonly millis: number
}

const attempt = async (
  options: ReturnType<typeof parseEval>,
  subject: Definitions,
): Promise<{ failure?: string; tokens: number }> => {
  const { models, tools, ...definitions } = subject
  let project: { readonly model?: string | Model; readonly providers?: Record<string, ProviderConfig> } & object = {}
  const setup = await setUp({ ...definitions, data: scratchFolder() }, (loaded) => ((project = { ...loaded }), loaded))
  applyStubs(setup.agents, { models: options.models ?? models, tools: { ...tools, ...options.tools } })
  // Real time, since a real model takes it. A schedule that fell due would be no part of the eval.
  const program = { ...setup.program, services: servicesOf(setup, options.services?.()), schedules: [], drainMillis: 0 }
  const ports = Layer.mergeAll(
    layerSqliteInMemory,
    Layer.succeed(HoldsConnections, false),
    layerQuiet(definitions.logLevel ?? "none"),
  )
  const { runtime } = await startRuntime({ ...unexported(setup), program }, ports)

  const judge = (): Model => {
    const chosen = options.judge ?? project.model
    if (chosen === undefined) throw invalid("There is no judge. Set judge in the eval, or model in eva.yaml.")
    return parseModel(chosen, (id) => resolveModel(id, { providers: project.providers, env: process.env }))
  }
  const controller = new AbortController()
  const timer = setTimeout(() => controller.abort(), options.timeoutMillis)
  const { signal } = controller
  const test = async (): Promise<string | undefined> => {
    const pending: Array<Promise<unknown>> = []
    const session = await runtime.sessions.create({ agent: options.agent })
    if ((await awaited(options.test(converse(runtime, session, { judge, signal, pending })))) === false)
      return "The test gave false."
    await Promise.all(pending)
    return undefined
  }
  try {
    const failure = await Promise.race([
      once(signal, "abort").then(() => `It took longer than its timeout of ${options.timeoutMillis} ms.`),
      test().catch((error: unknown) => EvaError.from(error).message),
    ])
    // A subagent's tokens are in its parent's count.
    const sessions = (await runtime.sessions.list({ limit: 1000 })).items.filter(({ parent }) => !parent)
    return { failure, tokens: sessions.reduce((sum, { tokens }) => sum + tokens, 0) }
  } finally {
    clearTimeout(timer)
    controller.abort()
    await runtime.close()
    await setup.project?.dispose()
    rmSync(setup.data, { recursive: true, force: true })
  }
}

/** Runs one eval, each repeat on a store of its own. It rejects only where the definitions or the eval are malformed. */
export const runEval = async (name: string, definition: Eval, subject: Definitions): Promise<EvalResult> => {
  const options = parseEval(definition)
  const { description, repeats, passRate } = options
  const began = performance.now()
  const failures: Array<string> = []
  let tokens = 0
  for (let repeat = 0; repeat < repeats; repeat++) {
    const outcome = await attempt(options, subject)
    tokens += outcome.tokens
    if (outcome.failure !== undefined) failures.push(outcome.failure)
  }
  const passed = repeats - failures.length
  return {
    name,
    description,
    ok: passed / repeats >= passRate,
    repeats,
    passed,
    failures,
    tokens,
    millis: Math.round(performance.now() - began),
  }
}

/** The evals under `evals/` of a project, by name: the path, without `.eval.ts`. */
export const loadEvals = async (dir: string): Promise<Map<string, Eval>> => {
  const { loadCollection } = await import("@evabus/project")
  const kind = { define: "defineEval", is: isEval, check: parseEval }
  const found = await loadCollection(dir, "evals", kind, { ...modules, "evabus/testing": async () => ({ defineEval }) })
  return new Map(
    found.entries().flatMap(([name, value]) => (isEval(value) ? [[name.replace(/\.eval$/u, ""), value]] : [])),
  )
}

/** XML has no way to spell most control characters, so they are shown as JSON would. */
const xml = (text: string): string =>
  text
    .toWellFormed()
    .replaceAll(/(?![\t\n])[\p{Cc}\ufffe\uffff]/gu, spellOut)
    .replaceAll(/[<>&"]/gu, (character) => `&#${character.charCodeAt(0)};`)

export const toJUnit = (results: ReadonlyArray<EvalResult>): string => {
  const cases = results.map(({ name, ok, passed, repeats, failures, millis }) => {
    const failure = `<failure message="${passed} of ${repeats} passed">${xml(failures.join("\n"))}</failure>`
    return `    <testcase classname="evals" name="${xml(name)}" time="${millis / 1000}">${ok ? "" : failure}</testcase>\n`
  })
  const counts = `tests="${results.length}" failures="${results.filter(({ ok }) => !ok).length}"`
  return `<?xml version="1.0" encoding="UTF-8"?>\n<testsuites ${counts}>\n  <testsuite name="evals" ${counts}>\n${cases.join("")}  </testsuite>\n</testsuites>\n`
}
