import {
  ActorEvents,
  type AnySchema,
  type Check,
  deliveryParsers,
  expectFunction,
  type Findings,
  Gate,
  isTypedTopic,
  listOf,
  oneOf,
  parseBatch,
  parseGrants,
  parseRate,
  patternsOf,
  type Problem,
  type Shape,
  type Topics,
  toShape,
} from "@evabus/agent-runtime"
import {
  type AgentId,
  type AnyTopic,
  asGiven,
  type DurationInput,
  exceedsBytes,
  expectKeys,
  ifGiven,
  invalid,
  isReserved,
  parseCount,
  type Parsed,
  parseFields,
  parseMillis,
  parsePattern,
  type Parsers,
  parseTopic,
  quote,
  replyTopic,
  type Topic,
  type TopicPattern,
  type TurnPolicy,
} from "@evabus/core"
import { checkRules, type Rules } from "@evabus/policy"
import type { Subscriber } from "@evabus/scheduler"
import * as Predicate from "effect/Predicate"
import { parsePrices } from "../budget/Prices.ts"
import { type BudgetRule, expectBounded } from "../budget/Rules.ts"
import type { CompactionRule } from "../model/Compaction.ts"
import type { Model, ModelSettings, ReasoningEffort } from "../model/Model.ts"
import { type AnyTool, checkTool, checkToolName } from "../tools/Tool.ts"
import {
  type AgentAccess,
  type Approvers,
  type InstructionsOptions,
  type InstructionsSlot,
  isInstructions,
  type SessionOptions,
} from "./Agent.ts"
import { isDynamic, mapDynamic, type MaybeDynamic } from "./Dynamic.ts"
import type { Equipment } from "./Equipment.ts"
import { expectUsed, parseProviderOptions, parseTemperature } from "./ModelSettings.ts"

/** What the project around an agent gives it. */
export interface ProjectDefaults {
  readonly resolveModel: (id: string) => Model
  readonly model: string | Model | undefined
  readonly policy: Rules | undefined
  readonly budgets: ReadonlyArray<BudgetRule>
  /** More layers of rules, by who sets them. */
  readonly layers: Readonly<Record<string, Rules | undefined>>
  readonly equipment: ReadonlyArray<Equipment>
  /** The agent whose subagent it is. */
  readonly parent: string | undefined
}

const DEFAULT_CONCURRENCY = 32
const DEFAULT_COMPACTION: CompactionRule = { threshold: 0.9, tokens: 200_000 }
/** Leaves room for the prefixes of the subscriptions that are named after it. */
const MAX_NAME_CHARACTERS = 100

const defaultLimits = {
  stepsPerTurn: 50,
  tokensPerTurn: 10_000_000,
  tokensPerSession: Infinity,
  messageBytes: 8 * 1024 * 1024,
  fileBytes: 32 * 1024 * 1024,
  // In base64 that is 28 MB, and Anthropic takes requests of up to 32 MB.
  requestFileBytes: 20 * 1024 * 1024,
  queuedMessages: 1000,
  toolResultBytes: 50_000,
  subagentDepth: 3,
}

/** An agent that has been checked. */
export interface AgentSpec extends ModelSettings, Pick<SessionOptions, "description" | "message" | "priority"> {
  readonly name: AgentId
  readonly isSubagent: boolean
  /** The agent whose subagent it is. */
  readonly parent: string | undefined
  readonly access: AgentAccess
  readonly model: MaybeDynamic<Model>
  readonly fallback: ReadonlyArray<Model>
  readonly budgets: ReadonlyArray<BudgetRule>
  readonly stallMillis: number
  readonly outageMillis: number
  readonly instructions: ReadonlyArray<MaybeDynamic<InstructionsOptions>>
  readonly tools: ReadonlyMap<string, MaybeDynamic<AnyTool>>
  readonly equipment: ReadonlyArray<Equipment>
  readonly output: Shape | undefined
  /** Absent where compaction is off. */
  readonly compaction: CompactionRule | undefined
  readonly limits: typeof defaultLimits
  readonly endAfterMillis: number | undefined
  readonly turnPolicy: TurnPolicy
  /** Its `retry` is for model calls. */
  readonly delivery: Pick<Subscriber, "from" | "rate" | "loop" | "concurrency" | "retry">
  readonly batch: ReturnType<typeof parseBatch>
  readonly gate: Gate
  readonly approvers: Approvers
  readonly approvalMillis: number | undefined
  readonly on: ReadonlyArray<TopicPattern>
  readonly events: ActorEvents
  readonly topics: ReadonlyArray<AnyTopic>
  readonly reply: Topic | undefined
  readonly emits: ReadonlyArray<TopicPattern>
  readonly grants: ReadonlyArray<string> | undefined
}

/** A model's ID is part of keys in the store, and PostgreSQL rejects a long key. */
const MAX_MODEL_ID_BYTES = 256

const checkModelId = (id: string): string => {
  if (!exceedsBytes(id, MAX_MODEL_ID_BYTES)) return id
  throw invalid(`The model's ID ${quote(id)} is longer than ${MAX_MODEL_ID_BYTES} bytes.`)
}

export const parseModel = (model: string | Model | undefined, resolve: ProjectDefaults["resolveModel"]): Model => {
  if (typeof model === "string") return resolve(checkModelId(model))
  if (model === undefined) throw invalid(`It has no model. Set model, such as "anthropic/<name>", here or in eva.yaml.`)
  if (Predicate.hasProperty(model, "generate") && typeof model.id === "string" && model.contextWindowTokens > 0) {
    checkModelId(model.id)
    parseRate(model.rate)
    if (model.prices !== undefined && typeof model.prices !== "function") parsePrices(model.prices)
    return model
  }
  throw invalid(`A model must be "provider/name", or an object with id, contextWindowTokens and generate.`)
}

const isContent = (given: unknown): given is InstructionsOptions["content"] =>
  typeof given === "string" || typeof given === "function"

const parseInstructions = (given: unknown): InstructionsOptions => {
  if (isContent(given)) return { content: given }
  if (!isInstructions(given))
    throw invalid("Instructions must be text or a function, or come from defineInstructions({ content }).")
  return parseFields("defineInstructions", given, {
    _tag: asGiven,
    content(content) {
      if (isContent(content)) return content
      throw invalid("The content of instructions must be text or a function.")
    },
    role: (role) => oneOf("role", role ?? "system", ["system", "user"]),
  })
}

const parseLimits = (limits: SessionOptions["limits"] = {}): AgentSpec["limits"] => {
  expectKeys("limits", limits, Object.keys(defaultLimits))
  const given = Object.entries(limits).filter(([, value]) => value !== undefined)
  return {
    ...defaultLimits,
    ...Object.fromEntries(given.map(([name, value]) => [name, parseCount(`limits.${name}`, value)])),
  }
}

const parseCompaction = (compaction: SessionOptions["compaction"] = {}): CompactionRule | undefined => {
  if (compaction === false) return undefined
  return parseFields("compaction", compaction, {
    threshold(threshold = DEFAULT_COMPACTION.threshold) {
      if (threshold > 0 && threshold <= 1) return threshold
      throw invalid("compaction.threshold must be above 0 and at most 1.")
    },
    tokens(tokens) {
      if (tokens !== undefined) return parseCount("compaction.tokens", tokens)
      // Whoever names a share of a large window has asked for that much.
      return compaction.threshold === undefined ? DEFAULT_COMPACTION.tokens : Infinity
    },
  })
}

const parseApprovals = (
  approvals: SessionOptions["approvals"] = {},
): Pick<AgentSpec, "approvers" | "approvalMillis"> => {
  // The last two are for whoever connects the agent to its channels.
  expectKeys("approvals", approvals, ["approvers", "timeout", "channel", "target"])
  const { approvers = [], timeout } = approvals
  if (typeof approvers !== "function" && !(Array.isArray(approvers) && approvers.every(Predicate.isString))) {
    throw invalid(`approvals.approvers must be a list of IDs, "role:<name>" or "owner", or a function.`)
  }
  return { approvers, approvalMillis: timeout === undefined ? undefined : parseMillis("approvals.timeout", timeout) }
}

const parseAccess = (access: AgentAccess): AgentAccess => {
  if (access === "users" || access === "operator" || typeof access === "function") return access
  throw invalid(`access must be "users", "operator" or a function such as (principal) => principal.id === "ada".`)
}

const parseReply = (given: string | AnyTopic): Topic => {
  const reply = replyTopic("reply", given)
  if (isReserved(parseTopic(reply))) throw invalid("reply names /eva, which belongs to the runtime.")
  return parseTopic(reply)
}

export const parseTurnPolicy = (policy: TurnPolicy): TurnPolicy =>
  oneOf("turnPolicy", policy, ["queue", "merge", "steer"])

const { from, rate, loop, concurrency, retry } = deliveryParsers(DEFAULT_CONCURRENCY, {})

/** The options that can be checked without the project around the agent. The others pass as they are given. */
const parsers = {
  description: ifGiven((text: string) => (oneOf("The type of description", typeof text, ["string"]), text)),
  model: asGiven,
  fallback: asGiven,
  reasoning: ifGiven((effort: ReasoningEffort) => oneOf("reasoning", effort, ["none", "low", "medium", "high"])),
  maxOutputTokens: ifGiven((count: number) => parseCount("maxOutputTokens", count)),
  temperature: ifGiven(parseTemperature),
  providerOptions: ifGiven(parseProviderOptions),
  retry,
  stallTimeout: (timeout) => parseMillis("stallTimeout", timeout ?? "4 minutes"),
  outageTimeout: (timeout) => parseMillis("outageTimeout", timeout ?? "1 day"),
  instructions: asGiven,
  tools: asGiven,
  outputSchema: ifGiven((schema: AnySchema) => {
    const shape = toShape(schema)
    shape.jsonSchema()
    return shape
  }),
  compaction: parseCompaction,
  limits: parseLimits,
  endAfter: ifGiven((time: DurationInput) => parseMillis("endAfter", time)),
  turnPolicy: (policy = "queue") => parseTurnPolicy(policy),
  concurrency,
  access: ifGiven(parseAccess),
  policy: ifGiven(checkRules),
  approvals: parseApprovals,
  on: (topics) => patternsOf(topics),
  message: (message) => expectFunction("message", message),
  reply: ifGiven(parseReply),
  emits(topics) {
    const patterns = patternsOf(topics)
    if (patterns.some(isReserved)) throw invalid("emits names /eva, which belongs to the runtime.")
    return patterns
  },
  capabilities: ifGiven(parseGrants),
  from,
  rate,
  batch: parseBatch,
  priority: (priority) => (expectFunction("priority", priority), priority),
  loop,
} satisfies Parsers<SessionOptions>

export const SESSION_OPTIONS: ReadonlyArray<string> = Object.keys(parsers)

/** Checks an agent's options, noting each problem under `path`. Where there is one, the result is not fit to run. */
export const parseAgent = (
  name: AgentId,
  options: SessionOptions,
  around: ProjectDefaults,
  findings: Findings,
  path: Problem["path"],
): AgentSpec => {
  const check: Check = findings.at(...path)
  /** An option that is at fault gets its default, so that the rest of the project can still be checked. */
  const parsed = <Option extends keyof SessionOptions>(option: Option): Parsed<typeof parsers>[Option] => {
    // `Parsers` has matched each parser to its option's type.
    const parse = parsers[option] as (value: unknown) => Parsed<typeof parsers>[Option]
    return check(option, () => parse(options[option])) ?? parse(undefined)
  }
  const toModel = (model: string | Model | undefined): Model => parseModel(model, around.resolveModel)

  check(undefined, () => {
    if (name.length > MAX_NAME_CHARACTERS)
      throw invalid(`An agent's name has at most ${MAX_NAME_CHARACTERS} characters.`)
  })
  parsed("message")
  parsed("policy")

  const tools = new Map<string, MaybeDynamic<AnyTool>>()
  const { tools: given = {} } = options
  for (const [toolName, slot] of findings.isObject([...path, "tools"], given) ? Object.entries(given) : []) {
    findings.at(...path, "tools")(toolName, () => {
      checkToolName(toolName)
      tools.set(toolName, mapDynamic(slot, checkTool))
    })
  }

  const model = check("model", () => mapDynamic(options.model ?? around.model, toModel))!
  const fallback = check("fallback", () => listOf(options.fallback).map(toModel)) ?? []
  const settings = {
    reasoning: parsed("reasoning"),
    maxOutputTokens: parsed("maxOutputTokens"),
    temperature: parsed("temperature"),
    providerOptions: parsed("providerOptions"),
  }
  const choices = isDynamic(model) ? Object.values(model.options) : listOf(model)
  check(undefined, () => expectUsed(settings, [...choices, ...fallback]))
  for (const each of around.budgets.length > 0 ? new Set([...choices, ...fallback]) : [])
    check(choices.includes(each) ? "model" : "fallback", () => expectBounded(each, settings))

  const heard: Topics | undefined = options.on
  const [on, reply, emits] = [parsed("on"), parsed("reply"), parsed("emits")]
  const isSubagent = around.parent !== undefined
  return {
    name,
    isSubagent,
    parent: around.parent,
    access: parsed("access") ?? (isSubagent || heard !== undefined ? "operator" : "users"),
    description: parsed("description"),
    model,
    fallback,
    budgets: around.budgets,
    ...settings,
    stallMillis: parsed("stallTimeout"),
    outageMillis: parsed("outageTimeout"),
    instructions: listOf<InstructionsSlot>(options.instructions).flatMap((slot, index) =>
      listOf(findings.at(...path, "instructions", index)(undefined, () => mapDynamic(slot, parseInstructions))),
    ),
    tools,
    equipment: around.equipment,
    output: parsed("outputSchema"),
    compaction: check("compaction", () => parseCompaction(options.compaction)),
    limits: parsed("limits"),
    endAfterMillis: parsed("endAfter"),
    turnPolicy: parsed("turnPolicy"),
    delivery: {
      from: parsed("from"),
      concurrency: parsed("concurrency"),
      retry: parsed("retry"),
      rate: parsed("rate"),
      loop: parsed("loop"),
    },
    gate: new Gate({ ...around.layers, project: around.policy, agent: options.policy }),
    ...parsed("approvals"),
    on,
    events: new ActorEvents(on.length > 0 ? listOf<Topics>(heard).flat() : []),
    topics: [...listOf<Topics>(heard), ...listOf<Topics>(options.emits)].filter(isTypedTopic),
    grants: parsed("capabilities"),
    message: options.message,
    priority: parsed("priority"),
    batch: parsed("batch"),
    reply,
    emits: reply ? [...emits, parsePattern(reply)] : emits,
  }
}
