import type { Eva } from "evabus"
import type { Driver } from "./Driver.ts"

/** One pass through a shape: the warm-up, or the one that counts. */
export interface Round {
  readonly driver: Driver
  /** For the checks, which are the same with every driver. */
  readonly eva: Eva
  readonly size: number
  /** Keeps this round's keys and topics apart from the warm-up's. */
  readonly name: "warm" | "real"
  /** The log's head as the round begins. */
  readonly after: number
  /** Waits until the actors have counted this much, and checks that it is no more. */
  counted(this: void, count: number): Promise<void>
  /** Does work that is timed. A shape with several parts names each. */
  timed(this: void, work: () => Promise<unknown>, part?: string): Promise<void>
}

/** What is asked of each driver. The actors that answer are in bench/projects/wide. */
export interface Shape {
  readonly title: string
  readonly size: number
  /** Whether the project has as many listeners as the size. */
  readonly hasListeners?: true
  /** The project's `eva.yaml`. */
  readonly config?: string
  /** Whether it takes `Driver.chat`, which the CLI lacks. */
  readonly chats?: true
  run(round: Round): Promise<void>
}
