// What a session records of a model call that failed. It is plain data, so the next attempt follows from the events.

/** The session's value that lists the tools that its searches have found. */
export const FOUND_TOOLS = "eva.connections.found"

/** What the model is not sent. Each number is an index in the session's `messages`, which stay as they are. */
export interface Omissions {
  /** Replies before this index go without their reasoning and their `opaque` data. */
  readonly reasoningBefore?: number | undefined
  /** Messages whose files are replaced by a note. */
  readonly files?: ReadonlyArray<number> | undefined
  /** Messages whose whole content is replaced by a note. */
  readonly contents?: ReadonlyArray<number> | undefined
  /** The tools that searches have found are not offered. */
  readonly foundTools?: boolean | undefined
}

/** A way to make a request smaller or plainer. `session/src/model/Reductions.ts` says what each leaves out. */
export type Reduction =
  | "reasoning"
  | "foundTools"
  | "earlierFiles"
  | "newFiles"
  | "allFiles"
  | "unanswered"
  | "summary"
  | "shortSummary"
  | "afresh"

/** Messages that follow the history in one request, and never join it. */
export interface Correction {
  /** The reply that was refused. */
  readonly answer?: string | undefined
  readonly text: string
}

/** How the next attempt at a step's model call is made. */
export interface Recovery {
  /** 0 for the agent's model, and from 1 for its fallbacks. */
  readonly model: number
  /** The models that have failed for a reason that waiting does not mend. */
  readonly spent?: ReadonlyArray<number> | undefined
  /** When the step first failed, and when it last did. */
  readonly since: number
  readonly failedAt: number
  /** No attempt is made before this time. */
  readonly until: number
  /** How many of `retry.attempts` this model and this reduction have used. */
  readonly failures: number
  /** How often the provider failed this request while it answered others. */
  readonly singledOut?: number | undefined
  /**
   * Tells a fault of the provider from a fault of the request. `due`: a minimal request goes next. `passed`: that was
   * answered. `confirmed`: the real request has failed again since.
   */
  readonly check?: "due" | "passed" | "confirmed" | undefined
  /** The reductions that were tried. The last is in force, and lasts only if the model answers. */
  readonly reductions?: ReadonlyArray<Reduction> | undefined
  /** Takes the place of the session's own while that reduction is in force. */
  readonly omitted?: Omissions | undefined
  readonly correction?: Correction | undefined
  readonly emptyReplies?: number | undefined
  readonly cutOffSummaries?: number | undefined
  /** A summary could not be had, and the request fits without one. */
  readonly skipsSummary?: boolean | undefined
}

/** `omitted`, after the messages have moved. `moved` gives undefined for a message that is to be sent whole again. */
export const moveOmissions = (omitted: Omissions, moved: (index: number) => number | undefined): Omissions => ({
  ...omitted,
  files: omitted.files?.flatMap((index) => moved(index) ?? []),
  contents: omitted.contents?.flatMap((index) => moved(index) ?? []),
})
