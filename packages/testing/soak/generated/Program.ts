// A generated program is plain data: nodes, and trees of jobs for them. An event or a request carries only a job's ID,
// and the node looks up what to do. Each job is started from exactly one place, so its ID names one run.

/** A new kind needs an entry in `ABILITIES` (Generate.ts) and a definition (Nodes.ts). */
export type NodeKind = "actor" | "agent" | "workflow"

export interface Node {
  readonly name: string
  readonly kind: NodeKind
  readonly concurrency: number
  /** An actor with `ordered: false`, which has no state. */
  readonly unordered?: boolean
  /** An actor with `onDead: "hold"`. */
  readonly holds?: boolean
  readonly overlap?: "allow" | "queue" | "skip" | "replace"
  /** A workflow whose handler is an Effect. */
  readonly effect?: boolean
  /** It has a priority, a limit for each tenant, a rate by key and batches. None of them may change what the program does. */
  readonly flowControl?: boolean
  /** The most that one tenant may have under way. */
  readonly perTenant?: number
  /** An actor that does up to `size` jobs of a key in one handler. */
  readonly batch?: { readonly size: number; readonly wait: number }
}

/** One run of a handler or a workflow, or one turn of an agent. */
export interface Job {
  readonly id: string
  readonly node: string
  readonly key: string
  /** That of the job which starts it. Only the outside world names one. */
  readonly tenant?: string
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
  readonly undo?: boolean
  /** It has its effect and then throws, and the workflow catches that. */
  readonly fails?: boolean
}

/** Its value is its ID. */
export interface Sleep {
  readonly op: "sleep"
  readonly id: string
  readonly name: string
  readonly millis: number
}

/** Signals that some waits compete for. `match` is how those waits tell them from other events. */
export interface Channel {
  readonly id: string
  readonly match: "own key" | "other key" | "any key" | "where"
}

/** Its value is its ID. Its job or item begins by sending one signal for it, so it always ends. */
export interface Wait {
  readonly op: "wait"
  readonly id: string
  readonly name: string
  readonly channel: Channel
  readonly timeoutMillis?: number | undefined
  /** The signal is delayed, and then passes an actor `hops` times. Each hop puts it in a later commit. */
  readonly signal: { readonly delayMillis: number; readonly hops: number }
}

/** An item's value is that of its ops, or with `fails`, "rejected". */
export interface MapOp {
  readonly op: "map"
  readonly id: string
  readonly concurrency: number
  readonly settle: boolean
  readonly items: ReadonlyArray<{ readonly ops: ReadonlyArray<Op>; readonly fails?: boolean }>
}

export type Entrant = Step | Call | Sleep | Wait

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
  | Entrant
  | MapOp
  /** The same run goes on with the ops after it. It is never nested. */
  | { readonly op: "restart" }
  | { readonly op: "all"; readonly branches: ReadonlyArray<ReadonlyArray<Op>> }
  | {
      readonly op: "race"
      readonly id: string
      readonly awaitsLosers: boolean
      readonly entrants: ReadonlyArray<Entrant>
    }
  | { readonly op: "emit" | "timer"; readonly delayMillis: number; readonly job: Job }
  /** Throws on the first `attempts` attempts. */
  | { readonly op: "throw"; readonly attempts: number }
  /** Makes a dead letter, until the operator has seen that letter. */
  | { readonly op: "break"; readonly id: string }

/** Jobs that the outside world starts at one instant. `cancel` is `replyTo`, and then `eva.cancel`. `cancelRun` is `publish`, and then `eva.runs.cancel`. */
export interface Burst {
  readonly afterMillis: number
  readonly via: "publish" | "invoke" | "replyTo" | "cancel" | "cancelRun"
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

export const RELAY_TOPIC = "/relay"
/** A workflow says on these what each wait took, which timed out, and who won each race. */
export const TOOK_TOPIC = "/took"
export const TIMED_OUT_TOPIC = "/timed-out"
export const WON_TOPIC = "/won"

/** `to` is the channel whose waits may take it. A decoy has none. */
export interface Signal {
  readonly id: string
  readonly to: string | null
}

/** What a wait gave, and the run's time then. */
export interface Taking {
  readonly wait: string
  readonly channel: string
  readonly at: number
  readonly signal?: string
  /** The earliest that its deadline can be. */
  readonly deadline?: number
}

/** With `flowControl`, one tenant alone cannot reach it. */
export const limitOf = ({ concurrency, flowControl }: Node): number => concurrency + Number(flowControl ?? false)

/** Whether a later run of the same key can keep one of this node's from finishing. */
export const dropsRuns = ({ overlap }: Node): boolean => overlap === "skip" || overlap === "replace"

const nestedIn = (op: Op): ReadonlyArray<Op> =>
  op.op === "all" ? op.branches.flat() : op.op === "race" ? op.entrants : []

/** These ops and those nested in them that use the same journal. */
export const inScope = (ops: ReadonlyArray<Op>): Array<Op> => ops.flatMap((op) => [op, ...inScope(nestedIn(op))])

/** These ops and those nested in them, without the ops of the jobs that they start. */
export const flatten = (ops: ReadonlyArray<Op>): Array<Op> =>
  inScope(ops).flatMap((op) => [op, ...(op.op === "map" ? op.items.flatMap((item) => flatten(item.ops)) : [])])

/** The instance that runs a job. */
export const instanceOf = ({ node, tenant = "", key }: Job): string => `${node} ${tenant} ${key}`

export const withDescendants = (job: Job): Array<Job> => [
  job,
  ...flatten(job.ops).flatMap((op) => ("job" in op ? withDescendants(op.job) : [])),
]

export const jobsOf = ({ bursts }: Program): Array<Job> => bursts.flatMap(({ jobs }) => jobs.flatMap(withDescendants))

/** The jobs that `job` invokes and waits for. */
export const awaitedBy = ({ ops }: Job): Array<Job> =>
  flatten(ops).flatMap((op) => (op.op === "call" && !op.replyTo ? [op.job] : []))
