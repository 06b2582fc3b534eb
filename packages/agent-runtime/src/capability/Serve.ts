import {
  AgentId,
  childOf,
  denied,
  type Event,
  ifGiven,
  invalid,
  type Json,
  parseCount,
  type Parsed,
  parseFields,
  parseMillis,
  parseTopic,
  TOPICS,
} from "@evabus/core"
import { type Draft, EventLog, type Log, RUNTIME } from "@evabus/eventbus"
import { type Risk, RISKS, type Subject, type Verdict } from "@evabus/policy"
import * as Effect from "effect/Effect"
import { userSource } from "../bus/Bus.ts"
import { OPERATOR } from "../bus/Publishing.ts"
import type { ActorOptions } from "../define/Actor.ts"
import { type ActorDefinition, Generation, type Program } from "../define/ActorDefinition.ts"
import { deliveryParsers, Findings, oneOf } from "../define/Checks.ts"
import { type Shape, toShape } from "../define/Shape.ts"
import { Context } from "../run/ActorContext.ts"
import { actorDefinition } from "../run/OpenActor.ts"
import { sourceOf } from "../run/Outbox.ts"
import type { CapabilitySettings, Provider } from "./Capability.ts"
import type { Gate } from "./Gate.ts"
import { CAPABILITY_PREFIX, isGranted } from "./Grants.ts"
import { openProviders, type ProviderPolicy } from "./Providers.ts"

const DEFAULT_CONCURRENCY = 16
const DEFAULT_ATTEMPTS = 3
const DEFAULT_TIMEOUT_MILLIS = 30_000
const DEFAULT_BREAKER_FAILURES = 5
const DEFAULT_COOLDOWN_MILLIS = 30_000

/** A verdict, and what decided it. */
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
    topic: parseTopic(TOPICS.permission + capability),
    json: JSON.stringify({ capability, risk, askedBy: request.source, ...ruling }),
    source: RUNTIME,
    key: request.key,
  }
  if (ruling.decision === "allow") return event
  await log.submit((commit) => commit.publish(event))
  throw denied(`${capability} did not run. ${ruling.reason}`)
}

interface SettingParsers extends Pick<ReturnType<typeof deliveryParsers>, "concurrency" | "rate" | "retry"> {
  description(text: string | undefined): string | undefined
  inputSchema(schema: CapabilitySettings["inputSchema"]): Shape | undefined
  outputSchema(schema: CapabilitySettings["outputSchema"]): Shape | undefined
  risk(risk: Risk | undefined): Risk
  idempotent(idempotent: boolean | undefined): boolean
  timeout(timeout: CapabilitySettings["timeout"]): number
  maxOutputBytes(bytes: number | undefined): number
  breaker(breaker: CapabilitySettings["breaker"]): ProviderPolicy["breaker"]
}

/** The parsers of `CapabilitySettings`. `maxBytes` is the largest payload. */
export const settingParsers = (maxBytes: number): SettingParsers => {
  const { concurrency, rate, retry } = deliveryParsers(DEFAULT_CONCURRENCY, undefined)
  return {
    description(text) {
      if (typeof (text ?? "") !== "string") throw invalid("description must be text.")
      return text
    },
    inputSchema: ifGiven(toShape),
    outputSchema: ifGiven(toShape),
    risk: (risk) => oneOf("risk", risk ?? "write", RISKS),
    idempotent: (idempotent) => oneOf("idempotent", idempotent ?? false, [true, false]),
    timeout: (timeout) => parseMillis("timeout", timeout ?? DEFAULT_TIMEOUT_MILLIS),
    maxOutputBytes(given) {
      const bytes = parseCount("maxOutputBytes", given ?? maxBytes)
      if (bytes > maxBytes) throw invalid(`maxOutputBytes cannot pass limits.payloadBytes, which is ${maxBytes}.`)
      return bytes
    },
    concurrency,
    rate,
    retry,
    breaker(breaker = {}) {
      const { failures, cooldown } = parseFields("breaker", breaker, {
        failures: (count) => parseCount("breaker.failures", count ?? DEFAULT_BREAKER_FAILURES),
        cooldown: (duration) => parseMillis("breaker.cooldown", duration ?? DEFAULT_COOLDOWN_MILLIS),
      })
      return { failures, cooldownMillis: cooldown }
    },
  }
}

/** A capability is an unordered actor that asks the gate, and then runs its providers in a step. */
export const capabilityDefinition = (
  name: string,
  { rate, retry }: CapabilitySettings,
  parsed: Parsed<SettingParsers>,
  providers: ReadonlyArray<Provider>,
  { gate, maxBytes }: { readonly gate: Gate; readonly maxBytes: number },
): ActorDefinition => {
  const { description, inputSchema: input, risk, idempotent, maxOutputBytes, concurrency } = parsed
  const delivery = { ordered: false, rate, retry: { attempts: DEFAULT_ATTEMPTS, ...retry } }
  const subject = { name, risk }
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
      const serve = yield* openProviders({ ...parsed, name, providers })
      const handle: ActorOptions<string, unknown>["handle"] = async (event, actor) => {
        const { step, services, log } = actor
        Context.publishWithNextStep(actor, await admit(eventLog, program, gate, subject, event))
        // Only a schema's own `execute` can be given something other than JSON, and it is typed by that schema.
        const given = parseInput(event.payload) as Json
        const ctx = { caller: event.source, tenant: event.tenant, maxOutputBytes, services, log }
        return step(name, (running) => serve(given, { ...ctx, ...running }), { idempotent })
      }
      const subscribers = yield* actorDefinition(id, { ...delivery, handle }, maxBytes, new Findings())!.open(interests)
      // A capability has a default of its own.
      return subscribers.map((subscriber) => ({ ...subscriber, concurrency }))
    }),
  }
}
