import {
  httpAdapter,
  type HttpOffer,
  type HttpOptions,
  processAdapter,
  type ProcessOffer,
  type ProcessOptions,
  serialAdapter,
  type SerialOptions,
} from "@evabus/adapter-capabilities"
import { mcpAdapter, type McpOffer, type McpOptions } from "@evabus/adapter-mcp"
import {
  type AdapterConfig,
  type Capability,
  compileCapabilities,
  type Definitions,
  type Findings,
  type Program,
  type ActorDefinition,
} from "@evabus/agent-runtime"
import { DEFAULT_MAX_PAYLOAD_BYTES, publicError, type Redact } from "@evabus/core"
import type { Rules } from "@evabus/policy"

const PROBE_TIMEOUT_MILLIS = 10_000

const types = { process: processAdapter, http: httpAdapter, mcp: mcpAdapter, serial: serialAdapter }

export type AdapterOptions =
  | AdapterConfig<"process", ProcessOptions, ProcessOffer>
  | AdapterConfig<"http", HttpOptions, HttpOffer>
  | AdapterConfig<"mcp", McpOptions, McpOffer>
  | AdapterConfig<"serial", SerialOptions, object>

/** The part of a runtime's definitions that reaches the outside world. */
export interface CapabilityDefinitions {
  readonly capabilities?: Readonly<Record<string, Capability<unknown>>> | undefined
  /** Where several serve one capability, they are tried in this order. */
  readonly adapters?: Readonly<Record<string, AdapterOptions>> | undefined
}

export const capabilityDefinitions = (
  definitions: Definitions & CapabilityDefinitions & { readonly policy?: Rules | undefined },
  findings: Findings,
): Array<ActorDefinition> => {
  const maxBytes = definitions.limits?.payloadBytes ?? DEFAULT_MAX_PAYLOAD_BYTES
  return compileCapabilities(definitions, { types, dir: definitions.baseDir ?? ".", maxBytes, findings })
}

export interface Probe {
  readonly capability: string
  readonly provider: string
  readonly ok: boolean
  readonly detail: string
}

/** Checks all providers concurrently for whether they could serve a call. It calls no capability. */
export const probeProviders = (program: Program, only: string | undefined, redact: Redact): Promise<Array<Probe>> =>
  Promise.all(
    [...program.actors.values()].flatMap(({ capability }) => {
      if (!capability || (only ?? capability.name) !== capability.name) return []
      return capability.providers.map(async (provider) => ({
        capability: capability.name,
        provider: provider.name,
        ...(await provider.probe(AbortSignal.timeout(PROBE_TIMEOUT_MILLIS)).then(
          (detail) => ({ ok: true, detail }),
          (error: unknown) => ({ ok: false, detail: publicError(error, redact).message }),
        )),
      }))
    }),
  )
