import {
  AgentId,
  childOf,
  EvaError,
  type Event,
  expectKeys,
  invalid,
  type Json,
  parseCount,
  parseMillis,
  parseTopic,
} from "@evabus/core"
import { type Draft, EventLog, type Log, RUNTIME } from "@evabus/eventbus"
import { RISKS, type Subject, type Verdict } from "@evabus/policy"
import * as Effect from "effect/Effect"
import { userSource } from "../bus/Bus.ts"
import { OPERATOR } from "../bus/Publishing.ts"
import type { ActorOptions } from "../define/Actor.ts"
import { type ActorDefinition, Generation, type Program } from "../define/ActorDefinition.ts"
import { type Check, Findings, oneOf, parseDelivery } from "../define/Checks.ts"
import { toShape } from "../define/Shape.ts"
import { Context } from "../run/ActorContext.ts"
import { actorDefinition } from "../run/OpenActor.ts"
import { sourceOf } from "../run/Outbox.ts"
import type { CapabilitySettings, Provider } from "./Capability.ts"
import type { Gate } from "./Gate.ts"
import { CAPABILITY_PREFIX, isGranted } from "./Grants.ts"
import { openProviders, type Terms } from "./Providers.ts"

const DEFAULT_CONCURRENCY = 16
const DEFAULT_ATTEMPTS = 3
const DEFAULT_TIMEOUT_MILLIS = 30_000
const DEFAULT_BREAKER = { failures: 5, cooldownMillis: 30_000 }

/** A verdict and whose it is. `grant` and `token` stand for whoever gave those. */
type Ruling = Verdict & { readonly by: "policy" | "operator" | "token" | "grant" }

const judge = async (program: Program, gate: Gate, subject: Subject, caller: string): Promise<Ruling> => {
  const ruled = await gate.judge({ ...subject, approvals: [], approvedBefore: false, uncertain: false })
  if (ruled.decision === "deny") return { ...ruled, by: "policy" }
  if (ruled.decision === "ask") {
    const reason = `${ruled.reason} A capability has no session in which to ask. Allow it by name in policy.tools.`
    return { decision: "deny", by: "policy", reason }
  }
  if (caller === OPERATOR.source) return { decision: "allow", by: "operator" }
  // The daemon lets through only what the token's scope names.
  if (caller.startsWith(userSource(""))) return { decision: "allow", by: "token" }
  const definition = program.actors.get(caller.slice(caller.indexOf(":") + 1))
  return definition && sourceOf(definition) === caller && isGranted(definition.grants, subject.name)
    ? { decision: "allow", by: "grant" }
    : { decision: "deny", by: "grant", reason: `It is not among the capabilities of ${caller}.` }
}

/** Gives the event that records the permission for `request`, or else syncs the refusal and throws. */
const admit = async (log: Log, program: Program, gate: Gate, subject: Subject, request: Event): Promise<Draft> => {
  const { name: capability, risk } = subject
  const ruling = await judge(program, gate, subject, request.source)
  const event = {
    ...childOf(request),
    topic: parseTopic(`/eva/permission/${capability}`),
    json: JSON.stringify({ capability, risk, askedBy: request.source, ...ruling }),
    source: RUNTIME,
    key: request.key,
  }
  if (ruling.decision === "allow") return event
  await log.submit((commit) => commit.publish(event))
  throw new EvaError({ kind: "permission_denied", message: `${capability} did not run. ${ruling.reason}` })
}

const parseBreaker = (breaker: CapabilitySettings["breaker"] = {}): Terms["breaker"] => {
  expectKeys("breaker", breaker, ["failures", "cooldown"])
  return {
    failures: parseCount("breaker.failures", breaker.failures ?? DEFAULT_BREAKER.failures),
    cooldownMillis: parseMillis("breaker.cooldown", breaker.cooldown ?? DEFAULT_BREAKER.cooldownMillis),
  }
}

/** A capability is an unordered actor that asks the gate, and then runs its providers in a step. */
export const capabilityDefinition = (
  name: string,
  settings: CapabilitySettings,
  providers: ReadonlyArray<Provider>,
  { gate, maxBytes, check }: { readonly gate: Gate; readonly maxBytes: number; readonly check: Check },
): ActorDefinition => {
  const { description, inputSchema, outputSchema, concurrency = DEFAULT_CONCURRENCY, rate } = settings
  const delivery = { ordered: false, concurrency, rate, retry: { attempts: DEFAULT_ATTEMPTS, ...settings.retry } }
  parseDelivery({ ...delivery, retry: settings.retry }, DEFAULT_CONCURRENCY, check)
  check("description", () => {
    if (typeof (description ?? "") !== "string") throw invalid("description must be text.")
  })
  const input = check("inputSchema", () => (inputSchema === undefined ? undefined : toShape(inputSchema)))
  const subject = { name, risk: check("risk", () => oneOf("risk", settings.risk ?? "write", RISKS)) ?? "write" }
  const terms: Terms = {
    name,
    providers,
    idempotent: check("idempotent", () => oneOf("idempotent", settings.idempotent ?? false, [true, false])) ?? false,
    timeoutMillis: check("timeout", () => parseMillis("timeout", settings.timeout ?? DEFAULT_TIMEOUT_MILLIS)) ?? 0,
    maxOutputBytes:
      check("maxOutputBytes", () => {
        const bytes = parseCount("maxOutputBytes", settings.maxOutputBytes ?? maxBytes)
        if (bytes > maxBytes) throw invalid(`maxOutputBytes cannot pass limits.payloadBytes, which is ${maxBytes}.`)
        return bytes
      }) ?? maxBytes,
    output: check("outputSchema", () => (outputSchema === undefined ? undefined : toShape(outputSchema))),
    breaker: check("breaker", () => parseBreaker(settings.breaker)) ?? DEFAULT_BREAKER,
  }
  const { idempotent, maxOutputBytes } = terms
  const parseInput = (value: unknown): unknown => (input ? input.parse(`The input of ${name}`, value) : value)
  const id = AgentId.parse(CAPABILITY_PREFIX + name)

  return {
    name: id,
    kind: "actor",
    internal: `a capability. Name it with { capability: "${name}" }`,
    on: [],
    emits: [],
    topics: [],
    capability: { ...subject, description, idempotent, input, providers },
    checkInput: parseInput,
    open: Effect.fnUntraced(function* (interests) {
      const [eventLog, { program }] = [yield* EventLog, yield* Generation]
      const serve = yield* openProviders(terms)
      const handle: ActorOptions<string, unknown>["handle"] = async (event, own) => {
        const { step, services, log } = own
        Context.publishWithNextStep(own, await admit(eventLog, program, gate, subject, event))
        // Only a schema's own `execute` can be given something other than JSON, and it is typed by that schema.
        const given = parseInput(event.payload) as Json
        const ctx = { caller: event.source, maxOutputBytes, services, log }
        return step(name, (running) => serve(given, { ...ctx, ...running }), { idempotent })
      }
      return yield* actorDefinition(id, { ...delivery, handle }, maxBytes, new Findings())!.open(interests)
    }),
  }
}
