import {
  ActorEvents,
  type AnyTopic,
  type Check,
  type DeliveryPolicy,
  expectFunction,
  type Findings,
  Gate,
  isTypedTopic,
  listOf,
  oneOf,
  type DeliveryOptions,
  deliveryParsers,
  parseGrants,
  patternsOf,
  type Problem,
  type Shape,
  toShape,
  type Topics,
} from "@evabus/agent-runtime"
import {
  type AgentId,
  expectKeys,
  invalid,
  isReserved,
  parseCount,
  parseMillis,
  parsePattern,
  parseTopic,
  type Topic,
  type TopicPattern,
  type TurnPolicy,
} from "@evabus/core"
import { checkRules, type Rules } from "@evabus/policy"
import * as Predicate from "effect/Predicate"
import {
  type AgentAccess,
  type InstructionsOptions,
  type InstructionsSlot,
  isInstructions,
  type SessionOptions,
} from "./Agent.ts"
import { mapDynamic, type MaybeDynamic } from "./Dynamic.ts"
import type { Equipment } from "./Equipment.ts"
import type { Model } from "./Model.ts"
import { checkTool, checkToolName } from "./ToolSpec.ts"
import type { AnyTool } from "./Tool.ts"

/** What the project around an agent gives it. */
export interface Surroundings {
  readonly resolveModel: (id: string) => Model
  readonly model: string | Model | undefined
  readonly policy: Rules | undefined
  /** More layers of rules, by who sets them. */
  readonly layers: Readonly<Record<string, Rules | undefined>>
  readonly equipment: ReadonlyArray<Equipment>
  /** The agent whose subagent it is. */
  readonly parent: string | undefined
}

export const SESSION_OPTIONS = [
  "description",
  "model",
  "fallback",
  "reasoning",
  "maxOutputTokens",
  "retry",
  "stallTimeout",
  "instructions",
  "tools",
  "outputSchema",
  "compaction",
  "limits",
  "turnPolicy",
  "concurrency",
  "access",
  "policy",
  "approvals",
  "on",
  "message",
  "reply",
  "emits",
  "capabilities",
  "from",
  "rate",
  "loop",
]

const DEFAULT_CONCURRENCY = 32
const DEFAULT_COMPACTION_THRESHOLD = 0.9
/** Leaves room for the prefixes of the subscriptions that are named after it. */
const MAX_NAME_CHARACTERS = 100

const defaultLimits = {
  stepsPerTurn: 50,
  tokensPerSession: 10_000_000,
  messageBytes: 8 * 1024 * 1024,
  toolResultBytes: 50_000,
  subagentDepth: 3,
}

/** An agent that has been checked. */
export interface AgentSpec extends Pick<SessionOptions, "description" | "reasoning" | "maxOutputTokens" | "message"> {
  readonly name: AgentId
  readonly isSubagent: boolean
  /** The agent whose subagent it is. */
  readonly parent: string | undefined
  readonly access: AgentAccess
  readonly model: MaybeDynamic<Model>
  readonly fallback: ReadonlyArray<Model>
  readonly stallMillis: number
  readonly instructions: ReadonlyArray<MaybeDynamic<InstructionsOptions>>
  readonly tools: ReadonlyMap<string, MaybeDynamic<AnyTool>>
  readonly equipment: ReadonlyArray<Equipment>
  readonly output: Shape | undefined
  /** Absent where compaction is off. */
  readonly compactAt: number | undefined
  readonly limits: typeof defaultLimits
  readonly turnPolicy: TurnPolicy
  /** Its `retry` is for model calls. */
  readonly delivery: DeliveryPolicy
  readonly gate: Gate
  readonly approvers: ReadonlyArray<string>
  readonly approvalMillis: number | undefined
  readonly on: ReadonlyArray<TopicPattern>
  readonly events: ActorEvents
  readonly topics: ReadonlyArray<AnyTopic>
  readonly reply: Topic | undefined
  readonly emits: ReadonlyArray<TopicPattern>
  readonly grants: ReadonlyArray<string> | undefined
}

export const parseModel = (model: string | Model | undefined, resolve: Surroundings["resolveModel"]): Model => {
  if (typeof model === "string") return resolve(model)
  if (model === undefined) throw invalid(`It has no model. Set model, such as "anthropic/<name>", here or in eva.yaml.`)
  if (Predicate.hasProperty(model, "generate") && typeof model.id === "string" && model.contextWindowTokens > 0)
    return model
  throw invalid(`A model must be "provider/name", or an object with id, contextWindowTokens and generate.`)
}

const parseInstructions = (given: unknown): InstructionsOptions => {
  if (typeof given === "string") return { content: given }
  if (!isInstructions(given)) throw invalid("Instructions must be text, or come from defineInstructions({ content }).")
  expectKeys("defineInstructions", given, ["_tag", "content", "role"])
  if (typeof given.content !== "string") throw invalid("The content of instructions must be text.")
  oneOf("role", given.role ?? "system", ["system", "user"])
  return given
}

const parseLimits = (limits: SessionOptions["limits"] = {}): AgentSpec["limits"] => {
  expectKeys("limits", limits, Object.keys(defaultLimits))
  const given = Object.entries(limits).filter(([, value]) => value !== undefined)
  return {
    ...defaultLimits,
    ...Object.fromEntries(given.map(([name, value]) => [name, parseCount(`limits.${name}`, value)])),
  }
}

const parseCompaction = (compaction: SessionOptions["compaction"] = {}): number | undefined => {
  if (compaction === false) return undefined
  expectKeys("compaction", compaction, ["threshold"])
  const { threshold = DEFAULT_COMPACTION_THRESHOLD } = compaction
  if (threshold > 0 && threshold <= 1) return threshold
  throw invalid("compaction.threshold must be above 0 and at most 1.")
}

const parseApprovals = (
  approvals: SessionOptions["approvals"] = {},
): Pick<AgentSpec, "approvers" | "approvalMillis"> => {
  // The last two are for whoever connects the agent to its channels.
  expectKeys("approvals", approvals, ["approvers", "timeout", "channel", "target"])
  const { approvers = [], timeout } = approvals
  if (!Array.isArray(approvals.approvers ?? []) || !approvers.every(Predicate.isString)) {
    throw invalid(`approvals.approvers must be a list of IDs, "role:<name>" or "owner".`)
  }
  return { approvers, approvalMillis: timeout === undefined ? undefined : parseMillis("approvals.timeout", timeout) }
}

const parseAccess = (access: AgentAccess): AgentAccess => {
  if (access === "users" || access === "operator" || typeof access === "function") return access
  throw invalid(`access must be "users", "operator" or a function such as (principal) => principal.id === "ada".`)
}

const parseReply = (reply: string): Topic => {
  if (isReserved(parseTopic(reply))) throw invalid("reply names /eva, which belongs to the runtime.")
  return parseTopic(reply)
}

/** Checks an agent's options, noting each problem under `path`. Where there is one, the result is not fit to run. */
export const parseAgent = (
  name: AgentId,
  options: SessionOptions,
  around: Surroundings,
  findings: Findings,
  path: Problem["path"],
): AgentSpec => {
  const check: Check = findings.at(...path)
  const optional = <Option extends keyof SessionOptions, A>(
    option: Option,
    parse: (value: NonNullable<SessionOptions[Option]>) => A,
  ): A | undefined => (options[option] === undefined ? undefined : check(option, () => parse(options[option]!)))
  const toModel = (model: string | Model | undefined): Model => parseModel(model, around.resolveModel)

  check(undefined, () => {
    if (name.length > MAX_NAME_CHARACTERS)
      throw invalid(`An agent's name has at most ${MAX_NAME_CHARACTERS} characters.`)
  })
  optional("message", (message) => expectFunction("message", message))
  optional("description", (text) => oneOf("The type of description", typeof text, ["string"]))
  optional("policy", checkRules)

  const delivery = deliveryParsers(DEFAULT_CONCURRENCY, undefined)
  const tools = new Map<string, MaybeDynamic<AnyTool>>()
  const { tools: given = {}, from, rate, loop, concurrency, retry } = options
  for (const [toolName, slot] of findings.isObject([...path, "tools"], given) ? Object.entries(given) : []) {
    findings.at(...path, "tools")(toolName, () => {
      checkToolName(toolName)
      tools.set(toolName, mapDynamic(slot, checkTool))
    })
  }

  const heard: Topics | undefined = options.on
  const on = check("on", () => patternsOf(heard))
  const reply = optional("reply", parseReply)
  const emits = optional("emits", patternsOf) ?? []
  check("emits", () => {
    if (emits.some(isReserved)) throw invalid("emits names /eva, which belongs to the runtime.")
  })
  const isSubagent = around.parent !== undefined
  return {
    name,
    isSubagent,
    parent: around.parent,
    access: optional("access", parseAccess) ?? (isSubagent || heard !== undefined ? "operator" : "users"),
    description: options.description,
    model: check("model", () => mapDynamic(options.model ?? around.model, toModel))!,
    fallback: optional("fallback", (models) => listOf(models).map(toModel)) ?? [],
    reasoning: optional("reasoning", (effort) => oneOf("reasoning", effort, ["none", "low", "medium", "high"])),
    maxOutputTokens: optional("maxOutputTokens", (count) => parseCount("maxOutputTokens", count)),
    stallMillis: check("stallTimeout", () => parseMillis("stallTimeout", options.stallTimeout ?? "4 minutes")) ?? 0,
    instructions: listOf<InstructionsSlot>(options.instructions).flatMap((slot, index) =>
      listOf(findings.at(...path, "instructions", index)(undefined, () => mapDynamic(slot, parseInstructions))),
    ),
    tools,
    equipment: around.equipment,
    output: optional("outputSchema", (schema) => {
      const shape = toShape(schema)
      shape.jsonSchema()
      return shape
    }),
    compactAt: check("compaction", () => parseCompaction(options.compaction)),
    limits: check("limits", () => parseLimits(options.limits)) ?? defaultLimits,
    turnPolicy: optional("turnPolicy", parseTurnPolicy) ?? "queue",
    delivery:
      findings.parse<DeliveryOptions, typeof delivery>(path, { from, rate, loop, concurrency, retry }, delivery) ??
      findings.parse<DeliveryOptions, typeof delivery>(path, {}, delivery)!,
    gate: new Gate({ ...around.layers, project: around.policy, agent: options.policy }),
    ...(check("approvals", () => parseApprovals(options.approvals)) ?? parseApprovals()),
    on: on ?? [],
    events: new ActorEvents(on ? listOf<Topics>(heard).flat() : []),
    topics: [...listOf<Topics>(heard), ...listOf<Topics>(options.emits)].filter(isTypedTopic),
    grants: optional("capabilities", parseGrants),
    message: options.message,
    reply,
    emits: reply ? [...emits, parsePattern(reply)] : emits,
  }
}

export const parseTurnPolicy = (policy: TurnPolicy): TurnPolicy =>
  oneOf("turnPolicy", policy, ["queue", "merge", "steer"])
