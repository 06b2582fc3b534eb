import * as Schema from "effect/Schema"
import { ErrorJson } from "../error/EvaError.ts"
import { Event, Seq } from "../event/Event.ts"
import { AgentId, DeadLetterId, GenerationId, LeaseId } from "../identity/Id.ts"
import type { Named } from "../Named.ts"
import { Topic } from "../event/Topic.ts"
import { TopicPattern } from "../event/TopicPattern.ts"

/** An event that one subscription gave up on. It stays until someone retries or drops it. */
export const DeadLetter = Schema.Struct({
  /** `<agent>:<seq>`. */
  id: DeadLetterId,
  agent: AgentId,
  event: Event,
  /** For a batch: the `seq` of each of its events. `event` is the first, and a retry or a drop is for them all. */
  batch: Schema.optionalKey(Schema.Array(Schema.Natural)),
  error: ErrorJson,
  attempts: Schema.Natural,
  /** When it was given up, in milliseconds since 1970. */
  time: Schema.Natural,
  /** The same for errors that differ only by IDs and numbers. */
  group: Schema.String,
  /** Its work was cut off, and may have had its effect. A retry may do that twice. */
  outcomeUnknown: Schema.optionalKey(Schema.Literal(true)),
}).annotate({ identifier: "DeadLetter" })
export type DeadLetter = Named<typeof DeadLetter.Type>

/** Dead letters, oldest event first. Pass `next` as `after` for the following page. */
export const DeadLetterPage = Schema.Struct({
  items: Schema.Array(DeadLetter),
  next: Schema.optionalKey(Schema.String),
})
export type DeadLetterPage = Named<typeof DeadLetterPage.Type>

const WAIT_REASONS = ["key", "concurrency", "rate", "batch", "retry", "provider", "budget"] as const

/** `key` is earlier work on the event's key. `retry` is a failed event's delay, or a dead letter that holds the key. */
export type WaitReason = (typeof WAIT_REASONS)[number]

const WaitingFor = Schema.Record(Schema.Literals(WAIT_REASONS), Schema.optionalKey(Schema.Natural))
/** How many events wait for each reason. */
export type WaitingFor = typeof WaitingFor.Type

/** Adds up why the work of several nodes or subscriptions waits. Spread it into a status, which has the field only if some does. */
export const sumWaitingFor = (
  parts: ReadonlyArray<{ readonly waitingFor?: WaitingFor | undefined }>,
): { readonly waitingFor?: WaitingFor } => {
  const sums = WAIT_REASONS.map(
    (reason) => [reason, parts.reduce((sum, part) => sum + (part.waitingFor?.[reason] ?? 0), 0)] as const,
  )
  const some = sums.filter(([, count]) => count > 0)
  return some.length === 0 ? {} : { waitingFor: Object.fromEntries(some) }
}

/** Such as "120 rate, 3 key", with the commonest reason first. */
export const describeWaitingFor = (waitingFor: WaitingFor = {}): string =>
  Object.entries(waitingFor)
    .toSorted(([, a], [, b]) => b - a)
    .map(([reason, count]) => `${count} ${reason}`)
    .join(", ")

export const SubscriptionStatus = Schema.Struct({
  name: AgentId,
  /** `orphaned`: its actor is gone from the project, and its backlog waits. */
  state: Schema.Literals(["active", "paused", "orphaned"]),
  patterns: Schema.Array(TopicPattern),
  /** Events that it has not finished, the running ones included and the `waiting` ones not. */
  backlog: Schema.Natural,
  running: Schema.Natural,
  /** Only for a workflow: its runs that wait for an event, a time or an answer. */
  waiting: Schema.optionalKey(Schema.Natural),
  /** Of the handlers that have run for 10 seconds or more, the 20 that have run longest, with their events. */
  slow: Schema.optionalKey(
    Schema.Array(
      Schema.Struct({
        seq: Schema.Natural,
        key: Schema.String,
        tenant: Schema.optionalKey(Schema.String),
        millis: Schema.Natural,
      }),
    ),
  ),
  /** Why the events of the backlog that are not running wait. Absent if none does. */
  waitingFor: Schema.optionalKey(WaitingFor),
  /** Keys that wait for a retry, or are held by a dead letter. */
  blockedKeys: Schema.Natural,
  /** Up to 20 of them. */
  blocked: Schema.optionalKey(
    Schema.Array(Schema.Struct({ key: Schema.String, tenant: Schema.optionalKey(Schema.String) })),
  ),
  deadLetters: Schema.Natural,
  /** There if it started paused because it may have been renamed: the removed actors whose state it may be meant to have. */
  renamedFrom: Schema.optionalKey(Schema.Array(Schema.String)),
}).annotate({ identifier: "SubscriptionStatus" })
export type SubscriptionStatus = Named<typeof SubscriptionStatus.Type>

/** Says why an actor with `renamedFrom` is paused, and which commands end that. */
export const renameNotice = (name: string, renamedFrom: ReadonlyArray<string>): string => {
  const resume = `To start it on an empty state: "eva resume ${name}".`
  if (renamedFrom.length === 0) return `${name} is paused, because it came as an actor with state left. ${resume}`
  const commands = renamedFrom.map((old) => `"eva orphans rename ${old} ${name}"`).join(" or ")
  return `${name} is paused, because it may be ${renamedFrom.join(" or ")} renamed. To give it that state and resume it: ${commands}. ${resume}`
}

/** Says what a held store does not do, and which command ends that. */
export const HELD_NOTICE =
  `The store was restored, and is held: no work runs and no user's token works. ` +
  `Run "eva release" to see what may run twice and which tokens come back, then "eva release --yes".`

export const NodeStatus = Schema.Struct({
  /** As given to `--cluster`. */
  address: Schema.String,
  answering: Schema.Boolean,
  partitions: Schema.Array(Schema.Natural),
}).annotate({ identifier: "NodeStatus" })
export type NodeStatus = Named<typeof NodeStatus.Type>

export const Status = Schema.Struct({
  /** The `seq` of the newest event. */
  head: Seq,
  /** Timers and delayed events that have yet to fire. */
  timers: Schema.Natural,
  subscriptions: Schema.Array(SubscriptionStatus),
  /** True from a restore until the release. Nothing runs meanwhile, whatever a subscription's `state` says. */
  held: Schema.optionalKey(Schema.Boolean),
  /** Only in a cluster. */
  nodes: Schema.optionalKey(Schema.Array(NodeStatus)),
  /** Only in a cluster: partitions that no answering node owns. Their work waits, and is missing from the counts. */
  unplaced: Schema.optionalKey(Schema.Array(Schema.Natural)),
}).annotate({ identifier: "Status" })
export type Status = Named<typeof Status.Type>

/** A tool that the MCP server offers. */
export const McpOffer = Schema.Struct({
  name: Schema.String,
  kind: Schema.Literals(["agent", "actor", "capability", "topic"]),
  /** The name or the topic behind it. */
  target: Schema.String,
  description: Schema.String,
  inputSchema: Schema.JsonObject,
  /** The capability's input is no object, so it is the tool's argument `input`. */
  wrapsInput: Schema.optionalKey(Schema.Literal(true)),
  annotations: Schema.optionalKey(Schema.Record(Schema.String, Schema.Boolean)),
}).annotate({ identifier: "McpOffer" })
export type McpOffer = Named<typeof McpOffer.Type>

/** An agent that is served over A2A, as its card describes it. */
export interface A2aOffer {
  readonly agent: string
  readonly name: string
  readonly description: string
  readonly version: string
  readonly skills: ReadonlyArray<{
    readonly id: string
    readonly name: string
    readonly description: string
    readonly tags: ReadonlyArray<string>
    readonly examples?: ReadonlyArray<string> | undefined
  }>
  /** Whether it has an `outputSchema`. */
  readonly answersJson: boolean
  /** Where others reach the daemon, if `EVA_PUBLIC_URL` says so. */
  readonly publicUrl: string | undefined
}

/** What was loaded, and how it is wired. */
export const Info = Schema.Struct({
  actors: Schema.Array(
    Schema.Struct({
      name: AgentId,
      /** A `worker` is a subscription that other processes pull from. */
      kind: Schema.Literals(["actor", "agent", "worker", "workflow"]),
      on: Schema.Array(TopicPattern),
      /** Absent where the actor does not declare what it emits. */
      emits: Schema.optionalKey(Schema.Array(TopicPattern)),
      /** Absent where each tenant has its own instances. */
      tenants: Schema.optionalKey(Schema.Literal("shared")),
      /** An agent's model. Where one is chosen as it runs, all that it may be, with " or " between them. */
      model: Schema.optionalKey(Schema.String),
      /** An agent's own tools. Those that a connection or a sandbox adds are known only in a session. */
      tools: Schema.optionalKey(Schema.Array(Schema.String)),
      /** The names of an agent's skills, subagents, connections and the like, by slot. */
      has: Schema.optionalKey(Schema.Record(Schema.String, Schema.Array(Schema.String))),
    }),
  ),
  schedules: Schema.Array(
    Schema.Struct({
      name: Schema.String,
      cron: Schema.String,
      timeZone: Schema.String,
      topic: Topic,
      /** Its next run, in milliseconds since 1970. */
      next: Schema.Natural,
    }),
  ),
  /** Absent where there are none. */
  capabilities: Schema.optionalKey(
    Schema.Array(
      Schema.Struct({
        name: Schema.String,
        description: Schema.optionalKey(Schema.String),
        risk: Schema.Literals(["read", "write", "destructive"]),
        idempotent: Schema.Boolean,
        /** In the order that they are tried. */
        providers: Schema.Array(Schema.Struct({ name: Schema.String, type: Schema.String })),
        grantedTo: Schema.Array(AgentId),
      }),
    ),
  ),
  /** The templates of the typed topics, such as `/orders/{shop}/placed`. */
  topics: Schema.Array(Schema.String),
  /** `via` is what `from` emits and `to` also hears. A schedule is named `schedule:<name>`. */
  edges: Schema.Array(Schema.Struct({ from: Schema.String, to: AgentId, via: TopicPattern })),
  /** Groups of actors that can wake each other without end. */
  cycles: Schema.Array(Schema.Array(Schema.String)),
  /** What is emitted and heard by nobody. */
  unheard: Schema.Array(Schema.Struct({ from: Schema.String, pattern: TopicPattern })),
  /** What is offered over MCP, where anything is. */
  mcp: Schema.optionalKey(Schema.Array(McpOffer)),
  /** Files in the project that were not loaded, and why. */
  ignored: Schema.Array(Schema.Struct({ file: Schema.String, reason: Schema.String })),
}).annotate({ identifier: "Info" })
export type Info = Named<typeof Info.Type>

/** An event lent to a worker, which must ack or nack it before `expiresAt`. */
export const Lease = Schema.Struct({
  lease: LeaseId,
  event: Event,
  attempt: Schema.Natural,
  expiresAt: Schema.Natural,
}).annotate({ identifier: "Lease" })
export type Lease = Named<typeof Lease.Type>

/** The generation that a reload began, and the actors, agents and workers that came and went with it. */
export const Reloaded = Schema.Struct({
  generationId: GenerationId,
  added: Schema.Array(Schema.String),
  removed: Schema.Array(Schema.String),
  /** The actors that are paused because they may have been renamed. Absent where there are none. */
  paused: Schema.optionalKey(
    Schema.Array(Schema.Struct({ name: Schema.String, renamedFrom: Schema.Array(Schema.String) })),
  ),
})
export type Reloaded = Named<typeof Reloaded.Type>
