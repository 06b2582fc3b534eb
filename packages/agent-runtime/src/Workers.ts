import { type AgentId, expectKeys, parseWithin, type PullRequest } from "@evabus/core"
import * as Effect from "effect/Effect"
import type { WorkerOptions } from "./Definitions.ts"
import { attempt } from "./Kernel.ts"
import { type Lender, lendAnywhere, type Terms } from "./Lenders.ts"
import { sourceOf } from "./run/Outbox.ts"
import type { Findings } from "./Program.ts"
import { DELIVERY_OPTIONS, parseDelivery, patternsOf, type Resident } from "./Resident.ts"
import { type Desk, WorkerPool } from "./WorkerPool.ts"

const DEFAULT_CONCURRENCY = 1000
const MAX_PULLED_EVENTS = 1000
const MAX_WAIT_MILLIS = 60_000
const DEFAULT_LEASE_MILLIS = 30_000
const MAX_LEASE_MILLIS = 24 * 60 * 60_000

const parsePull = (request: PullRequest): Terms => {
  expectKeys("A pull", request, ["max", "waitMs", "leaseMs"])
  return {
    max: parseWithin("max", request.max ?? 1, 1, MAX_PULLED_EVENTS),
    waitMs: parseWithin("waitMs", request.waitMs ?? 0, 0, MAX_WAIT_MILLIS),
    leaseMs: parseWithin("leaseMs", request.leaseMs ?? DEFAULT_LEASE_MILLIS, 1, MAX_LEASE_MILLIS),
  }
}

/** A resident whose events are pulled. */
export interface WorkerResident extends Resident {
  readonly kind: "worker"
  readonly pool: Lender<PullRequest>
}

export const isWorker = (resident: Resident): resident is WorkerResident => resident.kind === "worker"

export const workerResident = (name: AgentId, options: WorkerOptions, findings: Findings): Resident | undefined => {
  if (!findings.isObject(["workers", name], options, ["on", "emits", ...DELIVERY_OPTIONS])) return undefined
  const check = findings.at("workers", name)
  const policy = parseDelivery(options, DEFAULT_CONCURRENCY, check)
  let pool: Lender<PullRequest> | undefined
  const resident: WorkerResident = {
    name,
    kind: "worker",
    on: check("on", () => patternsOf(options.on)) ?? [],
    emits: options.emits === undefined ? undefined : check("emits", () => patternsOf(options.emits)),
    topics: [],
    get pool() {
      return pool!
    },
    open: Effect.fnUntraced(function* (kernel, interests) {
      const desk = yield* kernel.share(`desk ${name}`, (): Desk => ({
        pulls: new Set(),
        loans: new Map(),
        closed: false,
      }))
      const local = new WorkerPool(kernel, resident, desk)
      const anywhere = lendAnywhere(kernel, name, local)
      pool = {
        ...anywhere,
        pull: (request) =>
          Effect.flatMap(
            attempt(() => parsePull(request)),
            anywhere.pull,
          ),
      }
      return [
        { name, interests, ...policy, ...kernel.invocations.hooks(name, sourceOf(resident)), ...local.subscriber },
      ]
    }),
  }
  return resident
}
