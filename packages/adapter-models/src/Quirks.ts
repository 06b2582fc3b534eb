import type { ReasoningEffort } from "@evabus/session"

const EFFORTS = ["none", "minimal", "low", "medium", "high"] as const
type Effort = (typeof EFFORTS)[number]

/** How one family of models differs from the next. */
export interface Quirks {
  /** How many tokens a request may hold. */
  readonly contextWindowTokens: number
  /** Anthropic's API demands a limit on every reply. */
  readonly maxOutputTokens: number
  /** Whether reasoning is asked for in tokens or by level, or is refused. Unknown models get their API's older form. */
  readonly reasoning: "budget" | "effort" | "refused" | "unknown"
  /** What any lower effort becomes, since some models cannot stop reasoning. */
  readonly leastEffort: Effort
  /** It has the efforts low and high, and none between. */
  readonly skipsMedium: boolean
  /** In chat completions, `thinking.type` turns reasoning on and off. */
  readonly thinkingSwitch: boolean
  /** Whether its text may begin with a `<think>` block. `opened`: the prompt ends with that tag, so only the closing one comes. */
  readonly thinkTags: "leading" | "opened" | "never"
  /** When it takes a temperature: `unless-asked` to reason, or only `if-told-not` to. At other times it would refuse one. */
  readonly temperature: "always" | "unless-asked" | "if-told-not" | "never"
  /** It caches a prompt only up to a mark. */
  readonly cacheMarks: boolean
  /** Tools' schemas must be in Moonshot's subset of JSON Schema. */
  readonly moonshotSchemas: boolean
  /** Signed reasoning is refused once the instructions, the tools or an earlier message have changed. */
  readonly boundReasoning: boolean
  /** The names of a tool's parameters may hold only ASCII letters, digits, "_", "." and "-". */
  readonly plainProperties: boolean
  /** A step's first tool call must carry a thought signature. */
  readonly signedCalls: boolean
  /** In chat completions, which earlier replies must have `reasoning_content`, even those that came with none. */
  readonly reasonedReplies: "none" | "calls" | "all"
  /** In chat completions, a user message may follow nothing but a reply. */
  readonly alternating: boolean
  /** The tool call IDs that it accepts in chat completions. */
  readonly callIds: RegExp
  /** When it can be held to an output schema. On most open servers, that makes tool calls impossible. */
  readonly outputSchema: "always" | "without-tools" | "never"
  /** In chat completions, it takes `max_completion_tokens` and `prompt_cache_key`, which other servers may refuse. */
  readonly openAiFields: boolean
  /** It takes PDF files in chat completions. */
  readonly pdf: boolean
  /** It takes audio and video, where its API does. */
  readonly audioAndVideo: boolean
}

export const PLAIN_CALL_ID = /^[\w-]{1,40}$/u

/** What Gemini takes in place of a thought signature, on a call that it did not make. */
export const FOREIGN_SIGNATURE = "skip_thought_signature_validator"

/** For models that take their reasoning effort in tokens. */
export const REASONING_BUDGET_TOKENS = { none: 0, low: 2048, medium: 8192, high: 24_576 } as const

const defaults: Quirks = {
  contextWindowTokens: 128_000,
  maxOutputTokens: 8192,
  reasoning: "unknown",
  leastEffort: "none",
  skipsMedium: false,
  thinkingSwitch: false,
  thinkTags: "leading",
  temperature: "always",
  cacheMarks: false,
  moonshotSchemas: false,
  boundReasoning: false,
  plainProperties: false,
  signedCalls: false,
  reasonedReplies: "none",
  alternating: false,
  callIds: /^.{1,40}$/u,
  outputSchema: "without-tools",
  openAiFields: false,
  pdf: false,
  audioAndVideo: false,
}

const DEEPSEEK = /(?:^|\.)deepseek\.com$/u
const MOONSHOT = /(?:^|\.)(?:moonshot\.(?:ai|cn)|kimi\.com)$/u
const ZAI = /(?:^|\.)(?:z\.ai|bigmodel\.cn)$/u

/**
 * Every matching row applies, in order. A family's first row is its newest models, so a future one is like them. A row
 * with a host is a habit of that vendor's server, which others that serve the same open model do not share.
 */
const table: ReadonlyArray<readonly [name: RegExp, quirks: Partial<Quirks>, host?: RegExp]> = [
  [
    /^claude-/u,
    {
      contextWindowTokens: 1_000_000,
      maxOutputTokens: 32_000,
      reasoning: "effort",
      leastEffort: "low",
      thinkTags: "never",
      temperature: "never",
      cacheMarks: true,
      boundReasoning: true,
      plainProperties: true,
      callIds: PLAIN_CALL_ID,
      outputSchema: "always",
      pdf: true,
    },
  ],
  [/^claude-\w+-5(?:-\d{8})?$/u, { boundReasoning: false }],
  // Sonnet 5.5 can think only between tools, but cannot then be asked to drop reasoning that compaction has unbound.
  [/^claude-(?:opus-5|sonnet-5|haiku-5[-.]5)(?:-\d{8})?$/u, { leastEffort: "none" }],
  [/^claude-(?:3|\w+-4)/u, { boundReasoning: false, leastEffort: "none" }],
  [/^claude-(?:3|\w+-4(?![-.][6-9]))/u, { contextWindowTokens: 200_000, reasoning: "budget" }],
  [/^claude-(?:3|\w+-4(?![-.][5-9]))/u, { outputSchema: "never" }],
  [/^claude-(?:3|\w+-4(?![-.][7-9]))/u, { temperature: "unless-asked" }],
  // Bedrock refuses a cache mark for these.
  [/^claude-3-(?:haiku|sonnet|opus|5-sonnet)/u, { cacheMarks: false }],

  [
    /^(?:gpt-\d|o\d)/u,
    {
      contextWindowTokens: 922_000,
      reasoning: "effort",
      leastEffort: "low",
      thinkTags: "never",
      temperature: "if-told-not",
      outputSchema: "always",
      openAiFields: true,
      pdf: true,
    },
  ],
  [/^gpt-6-(?:sol|luna)/u, { leastEffort: "none" }],
  // From 5.4 on, the larger models take more, at twice the price.
  [/^gpt-5/u, { contextWindowTokens: 272_000 }],
  [/^gpt-5\.\d(?!.*(?:codex|pro))/u, { leastEffort: "none" }],
  [/^gpt-5(?:-mini|-nano)?(?:-[\d-]+)?$/u, { leastEffort: "minimal" }],
  [/^gpt-5\.\d-pro/u, { leastEffort: "medium" }],
  [/^gpt-5-pro/u, { leastEffort: "high" }],
  [/^o\d/u, { contextWindowTokens: 200_000 }],
  [/^gpt-(?:[34]|.*-chat)/u, { contextWindowTokens: 128_000, reasoning: "refused" }],
  [/^gpt-[34]/u, { temperature: "always" }],
  [/^gpt-4\.1/u, { contextWindowTokens: 1_000_000 }],
  [/^gpt-(?:3|4$|4-)/u, { outputSchema: "never" }],

  [
    /^gemini-/u,
    {
      contextWindowTokens: 1_048_576,
      reasoning: "effort",
      leastEffort: "low",
      thinkTags: "never",
      signedCalls: true,
      audioAndVideo: true,
      outputSchema: "always",
    },
  ],
  [/^gemini-2/u, { reasoning: "budget", signedCalls: false, outputSchema: "without-tools" }],
  [/^gemini-2\.5-flash/u, { leastEffort: "none" }],
  [/^gemini-2\.0/u, { reasoning: "refused" }],

  [/^gpt-oss/u, { leastEffort: "low" }],
  [/^deepseek-(?:flash|pro|v[4-9])/u, { reasonedReplies: "all", skipsMedium: true, outputSchema: "never" }],
  [/^deepseek-(?:chat|reasoner|v3-)/u, { reasonedReplies: "calls", outputSchema: "never" }],
  [/^/u, { thinkingSwitch: true, outputSchema: "never" }, DEEPSEEK],

  // Kimi's calls have IDs such as `functions.<name>:0`, and it writes broken calls once it sees others in the history.
  [/^(?:kimi|moonshot)-/u, { moonshotSchemas: true, callIds: /^.{1,128}$/u }],
  [/^kimi-(?:k2-thinking|k2[.p]\d|k[3-9]|for-coding)/u, { reasonedReplies: "calls" }],
  [/^/u, { moonshotSchemas: true, reasoning: "refused" }, MOONSHOT],
  [/^kimi-(?:k2\.\d|k[3-9])/u, { temperature: "never" }, MOONSHOT],
  [/^kimi-k2\.[56]/u, { thinkingSwitch: true }, MOONSHOT],
  [/^kimi-k[3-9]/u, { reasoning: "effort", leastEffort: "low", skipsMedium: true }],

  [/^glm-/u, { thinkingSwitch: true, reasoning: "refused" }, ZAI],
  [/^(?:deepseek-r1|qwq|qwen3.*-thinking|minimax-m2)/u, { thinkTags: "opened" }],
  [/^\w*(?:stral|xtral)/u, { callIds: /^[A-Za-z0-9]{9}$/u, alternating: true }],
  [/^gemma/u, { alternating: true }],
]

/** The effort that was asked for, or the next above it that the model takes. */
export const effortFor = (asked: ReasoningEffort, { leastEffort, skipsMedium }: Quirks): Effort => {
  if (asked === "medium" && skipsMedium) return "high"
  return EFFORTS.indexOf(asked) < EFFORTS.indexOf(leastEffort) ? leastEffort : asked
}

export const takesTemperature = (reasoning: ReasoningEffort | undefined, quirks: Quirks): boolean => {
  const isOff = reasoning === "none" && quirks.leastEffort === "none"
  if (quirks.temperature === "unless-asked") return isOff || reasoning === undefined
  return quirks.temperature === "always" || (quirks.temperature === "if-told-not" && isOff)
}

/** What gateways and clouds add to a model's own name, and what stands in its place. */
const DECORATIONS: ReadonlyArray<readonly [RegExp, string]> = [
  [/^.*\//u, ""], // anthropic/claude-opus-5, and Bedrock's ARNs
  [/^(?:ft:|databricks-)/u, ""],
  [/[:@[].*/u, ""], // Vertex's @20250929, OpenRouter's :free, Ollama's tags
  [/\bdeepseek\./u, "deepseek-"], // Bedrock's us.deepseek.r1-v1:0
  [/^(?:(?:us-gov|[a-z]+)\.)+(?=[a-z])(.*?)(?:-v\d+)?$/u, "$1"], // Bedrock's us.anthropic.claude-opus-4-6-v1
]

/** `host` is that of the server, where it is known. */
export const quirksOf = (name: string, host = ""): Quirks => {
  const own = DECORATIONS.reduce((text, [pattern, kept]) => text.replace(pattern, kept), name.toLowerCase())
  return table.reduce<Quirks>(
    (all, [pattern, quirks, server]) =>
      pattern.test(own) && (server?.test(host) ?? true) ? { ...all, ...quirks } : all,
    defaults,
  )
}
