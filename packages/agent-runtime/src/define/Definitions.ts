import type { Info } from "@evabus/core"
import type { ScheduleDefinition } from "@evabus/scheduler"
import type * as Duration from "effect/Duration"
import type { AnyActor, DeliveryOptions } from "./Actor.ts"
import type { AnyTopic } from "./TypedTopic.ts"

/** Sends a pattern to actors, beside whatever their own `on` names. */
export interface Route {
  readonly pattern: string
  readonly to: string | ReadonlyArray<string>
  /** `fanout`, the default, gives each event to all of them; `compete` gives it to one, always the same for a key. */
  readonly mode?: "fanout" | "compete" | undefined
}

/** A subscription that other processes pull from. */
export interface WorkerOptions extends DeliveryOptions {
  readonly on: string | ReadonlyArray<string>
  /** What an ack may publish. Anything outside `/eva`, when absent. */
  readonly emits?: string | ReadonlyArray<string> | undefined
}

export interface Limits {
  /** The largest payload, state or step result. Defaults to 1 MiB. */
  readonly payloadBytes?: number | undefined
  /** How long closing waits for running handlers. Defaults to 30 seconds. */
  readonly drain?: Duration.Input | undefined
}

/** Everything that a runtime runs, whether it came from code or from a project's folder. */
export interface Definitions {
  readonly actors?: Readonly<Record<string, AnyActor>> | undefined
  readonly schedules?: Readonly<Record<string, ScheduleDefinition>> | undefined
  readonly routes?: ReadonlyArray<Route> | undefined
  readonly workers?: Readonly<Record<string, WorkerOptions>> | undefined
  /** Typed topics to check at the door, beside those that an actor names in `on` or `emits`. */
  readonly topics?: ReadonlyArray<AnyTopic> | undefined
  /** What handlers find at `ctx.services`. */
  readonly services?: object | undefined
  readonly limits?: Limits | undefined
  /** Where the relative paths of `adapters` start. The loader sets it. */
  readonly baseDir?: string | undefined
  /** Files that the loader passed over, for `eva info`. */
  readonly ignored?: Info["ignored"] | undefined
}

/** One thing that is wrong with some {@link Definitions}. */
export interface Problem {
  /** Where, from the top of the definitions: `["actors", "billing", "retry"]` or `["routes", 0, "to"]`. */
  readonly path: ReadonlyArray<string | number>
  /** What is wrong, and the fix. */
  readonly message: string
}
