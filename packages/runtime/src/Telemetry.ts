import {
  checkInstrumentation,
  checkLogs,
  type Instrumentation,
  type LogOptions,
  otlpSettings,
  type Provider,
  wantsOtlp,
} from "@evabus/adapter-telemetry"
import type { Definitions, Findings, Problem } from "@evabus/agent-runtime"
import { type Redact, redactSecrets, secretsIn } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import type { AgentOptions } from "./Agent.ts"
import type { AgentDefinitions } from "./Agents.ts"
import type { CapabilityDefinitions } from "./Capabilities.ts"

/** The part of a runtime's definitions that is about logs and traces. */
export interface TelemetryDefinitions {
  readonly logs?: LogOptions | undefined
  /** Where the spans of every actor and agent go. */
  readonly instrumentation?: Readonly<Record<string, Instrumentation>> | undefined
}

export interface Telemetry {
  readonly logs: LogOptions
  readonly providers: ReadonlyArray<Provider>
  readonly secrets: ReadonlyArray<string>
  readonly redact: Redact
}

/** An agent's options that can hold secrets. An OpenAPI document is left out, because its keys and tokens are examples. */
const settingsOf = ({ model, fallback, sandbox, connections }: AgentOptions): Array<unknown> => [
  model,
  fallback,
  sandbox,
  ...Object.values(connections ?? {}).map((connection) => ({ ...connection, spec: undefined })),
]

/** `settings` are searched for secrets, as are all the definitions that can hold one. */
export const compileTelemetry = (
  {
    logs = {},
    instrumentation,
    agents,
    model,
    providers: models,
    adapters,
    services,
  }: TelemetryDefinitions & AgentDefinitions & CapabilityDefinitions & Definitions,
  settings: ReadonlyArray<unknown>,
  findings: Findings,
): Telemetry => {
  findings.at()("logs", () => checkLogs(logs))
  const providers: Array<Provider> = []
  const withSecrets = [...settings, model, models, adapters, services]
  const collect = (given: TelemetryDefinitions["instrumentation"], path: Problem["path"], agent?: string): void => {
    if (given === undefined || !findings.isObject([...path, "instrumentation"], given)) return
    for (const [name, options] of Object.entries(given)) {
      findings.at(...path, "instrumentation")(name, () => checkInstrumentation(options))
      providers.push({ options, agent })
      withSecrets.push(options?.otlp)
    }
  }
  const visit = (members: AgentDefinitions["agents"], path: Problem["path"], prefix: string): void => {
    for (const [name, agent] of Predicate.isObject(members) ? Object.entries(members) : []) {
      withSecrets.push(...settingsOf(agent?.options ?? {}))
      collect(agent?.options?.instrumentation, [...path, name], prefix + name)
      visit(agent?.options?.subagents, [...path, name, "subagents"], `${prefix}${name}.`)
    }
  }
  collect(instrumentation, [])
  visit(agents, ["agents"], "")
  if (wantsOtlp() && !providers.some(({ options }) => options?.otlp)) providers.push({ options: { otlp: {} } })
  withSecrets.push({ headers: otlpSettings({})?.headers })
  const secrets = withSecrets.flatMap(secretsIn)
  return { logs, providers, secrets, redact: redactSecrets(secrets) }
}
