import {
  checkInstrumentation,
  checkLogs,
  type Instrumentation,
  type LogOptions,
  type Provider,
} from "@evabus/adapter-telemetry"
import type { Findings, Problem } from "@evabus/agent-runtime"
import { makeRedact, type Redact } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import type { AgentDefinitions } from "./Agents.ts"

/** The part of a runtime's definitions that is about watching it. */
export interface TelemetryDefinitions {
  readonly logs?: LogOptions | undefined
  /** Where the spans of every actor and agent go. */
  readonly instrumentation?: Readonly<Record<string, Instrumentation>> | undefined
}

export interface Telemetry {
  readonly logs: LogOptions
  readonly providers: ReadonlyArray<Provider>
  readonly redact: Redact
}

export const compileTelemetry = (
  { logs = {}, instrumentation, agents, providers: models }: TelemetryDefinitions & AgentDefinitions,
  env: NodeJS.ProcessEnv,
  findings: Findings,
): Telemetry => {
  findings.at()("logs", () => checkLogs(logs))
  const providers: Array<Provider> = []
  const collect = (given: TelemetryDefinitions["instrumentation"], path: Problem["path"], agent?: string): void => {
    if (given === undefined || !findings.isObject([...path, "instrumentation"], given)) return
    for (const [name, options] of Object.entries(given)) {
      findings.at(...path, "instrumentation")(name, () => checkInstrumentation(options))
      providers.push({ options, agent })
    }
  }
  const visit = (members: AgentDefinitions["agents"], path: Problem["path"], prefix: string): void => {
    for (const [name, agent] of Predicate.isObject(members) ? Object.entries(members) : []) {
      collect(agent?.options?.instrumentation, [...path, name], prefix + name)
      visit(agent?.options?.subagents, [...path, name, "subagents"], `${prefix}${name}.`)
    }
  }
  collect(instrumentation, [])
  visit(agents, ["agents"], "")
  return {
    logs,
    providers,
    redact: makeRedact(
      env,
      models,
      providers.map(({ options }) => options?.otlp),
    ),
  }
}
