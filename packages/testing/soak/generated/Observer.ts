import type { InvokeResponse } from "@evabus/runtime"
import { limitOf, type Node } from "./Program.ts"

/** One attempt of a handler, or one run of a tool. */
export interface Activity {
  /** What takes one place under `concurrency`. The tools of one session share it. */
  readonly holder: unknown
  readonly tenant: string | undefined
  readonly signal: AbortSignal
  /** How many invocations it awaits. */
  awaiting: number
  /** It was running when another tool of its turn left an invocation behind, and so may run on while the place is lent. */
  isExcused?: boolean
}

export interface StepRun {
  readonly step: string
  readonly idempotencyKey: string
  readonly time: number
  /** How many effects there had been when its code returned. */
  endedBefore?: number
}

/** What one run of a program is seen to do from outside. It outlives the crashes of that run. */
export class Observer {
  readonly problems: Array<string> = []
  readonly effects: Array<StepRun> = []
  /** The flaky steps that have thrown. */
  readonly thrown = new Set<string>()
  /** How often each `throw` op of a workflow has thrown. A wait starts the count of attempts afresh, so that will not do. */
  readonly throws = new Map<object, number>()
  /** The `break` ops whose dead letters the operator has seen. */
  readonly repaired = new Set<string>()
  /** The input of each tool call that the operator allowed to run again. */
  readonly allowedAgain: Array<unknown> = []
  /** The responses that `eva.invoke` and `eva.cancel` gave, by job. */
  readonly responses = new Map<string, InvokeResponse>()
  /** The calls that gave an output though their signal had been aborted, and when it was. */
  readonly abortedInVain: Array<{ readonly job: string; readonly time: number }> = []
  readonly now: () => number
  /** Each start of the runtime has a `ctx.services` of its own, which keeps the handlers of a dead one out of the count. */
  readonly #underWay = new Map<object, Map<Node, Set<Activity>>>()

  constructor(now: () => number) {
    this.now = now
  }

  underWay(services: object, node: Node): Set<Activity> {
    const byNode = this.#underWay.get(services) ?? new Map<Node, Set<Activity>>()
    const activities = byNode.get(node) ?? new Set()
    this.#underWay.set(services, byNode.set(node, activities))
    return activities
  }

  /** Call it whenever code of `node` begins or goes on. */
  checkConcurrency(services: object, node: Node): void {
    const live = [...this.underWay(services, node)].filter(({ signal }) => !signal.aborted)
    const holders = [...Map.groupBy(live, ({ holder }) => holder).values()]
    const busy = holders.filter((activities) =>
      activities.every(({ awaiting, isExcused }) => awaiting === 0 && !isExcused),
    )
    const check = (whose: string, { length }: typeof busy, limit: number): unknown =>
      length > limit && this.problems.push(`Concurrency exceeded: ${whose} has ${length} at work, and allows ${limit}.`)
    check(node.name, busy, limitOf(node))
    for (const [tenant, own] of Map.groupBy(busy, ([first]) => first!.tenant))
      check(`${node.name}, for the tenant ${tenant},`, own, node.perTenant ?? node.concurrency)
  }
}
