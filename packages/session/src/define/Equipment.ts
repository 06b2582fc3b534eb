import type { ActorServices } from "@evabus/agent-runtime"
import type { Checkup, Editor, EvaError, SessionState } from "@evabus/core"
import type * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { SearchWith } from "../model/Model.ts"
import type { AnyTool, ToolContext, TurnContext } from "../tools/Tool.ts"
import type { MaybeDynamic } from "./Dynamic.ts"

export interface EquipmentContext extends TurnContext {
  readonly state: SessionState
  /** What a slot holds for this step. A choice is made when it is due, recorded, and otherwise looked up. */
  pick<A>(this: void, slot: string, value: MaybeDynamic<A>): Promise<A | undefined>
  /** For `instructions`: what `make` gave at this turn's first step. It is recorded, so it stands after a restart too. */
  decide(this: void, slot: string, make: () => Promise<string>): Promise<string>
}

/** What is left of a request for tools that can be found by a search instead. */
export interface ToolRoom {
  readonly count: number
  readonly tokens: number
}

/**
 * The port for all that adds to an agent: a sandbox, a connection, skills, memory. It gives tools and instructions, and
 * runs nothing itself, so each of its tools passes the same gate as any other.
 */
export interface Equipment {
  /** Runs once, as the runtime starts. What it acquires is released after the runtime has drained. */
  readonly open?: Effect.Effect<void, EvaError, ActorServices | Scope.Scope>
  /** What `eva doctor` checks, by name. One that rejects has failed. `deep` allows it to take its time. */
  readonly probes?: Readonly<Record<string, (deep: boolean) => Promise<readonly [Checkup["status"], detail: string]>>>
  /** The editor that the operator names for a new session. Throws unless it has shown that it is on this machine. */
  admitEditor?(this: void, id: string): Editor
  /** Asked before every step and every call, so keep it cheap, and give the same objects again. */
  tools?(ctx: EquipmentContext): Readonly<Record<string, AnyTool>> | Promise<Readonly<Record<string, AnyTool>>>
  /** Like `tools`, for equipment that may have more than a request can hold. It is asked last, and keeps within `room`. */
  toolsWithin?(ctx: EquipmentContext, room: ToolRoom): Promise<Readonly<Record<string, AnyTool>>>
  /** Added after the agent's own. Text that changes from step to step spoils the provider's prompt cache. */
  instructions?(ctx: EquipmentContext): string | undefined | Promise<string | undefined>
  /** Members that it adds to the `ctx` of every tool. */
  context?(ctx: ToolContext, equipped: EquipmentContext, searchWith: SearchWith): Partial<ToolContext>
}
