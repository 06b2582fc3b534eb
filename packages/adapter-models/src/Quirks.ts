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
  /** Signed reasoning is refused once the instructions, the tools or an earlier message have changed. */
  readonly boundReasoning: boolean
  /** The names of a tool's parameters may hold only ASCII letters, digits, "_", "." and "-". */
  readonly plainProperties: boolean
  /** A step's first tool call must carry a thought signature. */
  readonly signedCalls: boolean
  /** In chat completions, a message with tool calls must have `reasoning_content`. */
  readonly reasonedCalls: boolean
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
  boundReasoning: false,
  plainProperties: false,
  signedCalls: false,
  reasonedCalls: false,
  alternating: false,
  callIds: /^.{1,40}$/u,
  outputSchema: "without-tools",
  openAiFields: false,
  pdf: false,
}

/** Every matching row applies, in order. A family's first row is its newest models, so a future one is like them. */
const table: ReadonlyArray<readonly [name: RegExp, quirks: Partial<Quirks>]> = [
  [
    /^claude-/u,
    {
      contextWindowTokens: 1_000_000,
      maxOutputTokens: 32_000,
      reasoning: "effort",
      leastEffort: "low",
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

  [
    /^(?:gpt-\d|o\d)/u,
    {
      contextWindowTokens: 922_000,
      reasoning: "effort",
      leastEffort: "low",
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
  [/^gpt-4\.1/u, { contextWindowTokens: 1_000_000 }],
  [/^gpt-(?:3|4$|4-)/u, { outputSchema: "never" }],

  [
    /^gemini-/u,
    {
      contextWindowTokens: 1_048_576,
      reasoning: "effort",
      leastEffort: "low",
      signedCalls: true,
      outputSchema: "always",
    },
  ],
  [/^gemini-2/u, { reasoning: "budget", signedCalls: false, outputSchema: "without-tools" }],
  [/^gemini-2\.5-flash/u, { leastEffort: "none" }],
  [/^gemini-2\.0/u, { reasoning: "refused" }],

  [/^gpt-oss/u, { leastEffort: "low" }],
  [/^deepseek-(?:chat|reasoner|v\d+-)/u, { reasonedCalls: true, outputSchema: "never" }],
  [/^\w*(?:stral|xtral)/u, { callIds: /^[A-Za-z0-9]{9}$/u, alternating: true }],
  [/^gemma/u, { alternating: true }],
]

/** The effort that was asked for, or the least that the model takes. */
export const effortFor = (asked: ReasoningEffort, { leastEffort }: Quirks): Effort =>
  EFFORTS.indexOf(asked) < EFFORTS.indexOf(leastEffort) ? leastEffort : asked

/** A gateway's prefix, as in `anthropic/claude-opus-5`, and a fine-tune's `ft:` are ignored. */
export const quirksOf = (name: string): Quirks => {
  const family = name
    .slice(name.lastIndexOf("/") + 1)
    .toLowerCase()
    .replace(/^ft:/u, "")
  return table.reduce<Quirks>(
    (all, [pattern, quirks]) => (pattern.test(family) ? { ...all, ...quirks } : all),
    defaults,
  )
}
