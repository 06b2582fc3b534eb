// A generated program is plain data: nodes, and trees of jobs for them. An event or a request carries only a job's ID,
// and the node looks up what to do. Each job is started from exactly one place, so its ID names one run.

/** A new kind needs an entry in `ABILITIES` (Generate.ts) and a definition (Nodes.ts). */
export type NodeKind = "actor" | "agent"

export interface Node {
  readonly name: string
  readonly kind: NodeKind
  readonly concurrency: number
  /** An actor with `ordered: false`, which has no state. */
  readonly unordered?: boolean
  /** An actor with `onDead: "hold"`. */
  readonly holds?: boolean
}

/** One run of a handler, or one turn of an agent. */
export interface Job {
  readonly id: string
  readonly node: string
  readonly key: string
  readonly ops: ReadonlyArray<Op>
}

/** An outside effect that takes `millis`. Its value is its ID. */
export interface Step {
  readonly op: "step"
  readonly id: string
  readonly name: string
  readonly millis: number
  readonly idempotent?: boolean
  /** Its first run throws, and has no effect. */
  readonly flaky?: boolean
}

export interface Call {
  readonly op: "call"
  readonly name?: string | undefined
  readonly byTopic?: boolean
  readonly replyTo?: boolean
  /** `id` is `ctx.cancel`, which needs `replyTo`. `operator` is `eva.cancel`, whenever the operator next looks. */
  readonly cancel?: { readonly by: "signal" | "id" | "operator"; readonly afterMillis: number }
  readonly job: Job
}

export type Op =
  | Step
  | Call
  | { readonly op: "all"; readonly branches: ReadonlyArray<ReadonlyArray<Op>> }
  | {
      readonly op: "race"
      readonly id: string
      readonly awaitsLosers: boolean
      readonly entrants: ReadonlyArray<Step | Call>
    }
  | { readonly op: "emit" | "timer"; readonly delayMillis: number; readonly job: Job }
  /** Throws on the first `attempts` attempts. */
  | { readonly op: "throw"; readonly attempts: number }
  /** Makes a dead letter, until the operator has seen that letter. */
  | { readonly op: "break"; readonly id: string }

/** Jobs that the outside world starts at one instant. `cancel` is `replyTo`, and then `eva.cancel`. */
export interface Burst {
  readonly afterMillis: number
  readonly via: "publish" | "invoke" | "replyTo" | "cancel"
  /** A clean stop and a start follow at once. */
  readonly restarts?: boolean
  readonly jobs: ReadonlyArray<Job>
}

export interface Program {
  readonly nodes: ReadonlyArray<Node>
  readonly bursts: ReadonlyArray<Burst>
}

/** What a job gives: the value of each of its ops. */
export interface Output {
  readonly job: string
  readonly values: ReadonlyArray<unknown>
}

export const DONE_TOPIC = "/done"
export const REPLY_TOPIC = "/replies"
export const topicOf = (node: string): string => `/to/${node}`

/** These ops and those nested in them, without the ops of the jobs that they start. */
export const flatten = (ops: ReadonlyArray<Op>): Array<Op> =>
  ops.flatMap((op) => [op, ...flatten(op.op === "all" ? op.branches.flat() : op.op === "race" ? op.entrants : [])])

const withDescendants = (job: Job): Array<Job> => [
  job,
  ...flatten(job.ops).flatMap((op) => ("job" in op ? withDescendants(op.job) : [])),
]

export const jobsOf = ({ bursts }: Program): Array<Job> => bursts.flatMap(({ jobs }) => jobs.flatMap(withDescendants))

/** The jobs that `job` invokes and waits for. */
export const awaitedBy = ({ ops }: Job): Array<Job> =>
  flatten(ops).flatMap((op) => (op.op === "call" && !op.replyTo ? [op.job] : []))
