import {
  type AckRequest,
  type AgentId,
  attempt,
  chooseTenant,
  type EvaError,
  ifGiven,
  type NackRequest,
  parseFields,
  parseWithin,
  type PullRequest,
  type TenantLimit,
} from "@evabus/core"
import { EventLog } from "@evabus/eventbus"
import { Executor, Rpc } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import type { DeliveryOptions } from "../define/Actor.ts"
import { type ActorDefinition, Generation } from "../define/ActorDefinition.ts"
import { deliveryParsers, type Findings, patternsOf } from "../define/Checks.ts"
import { Invocations } from "../invoke/Invocations.ts"
import { sourceOf } from "../run/Outbox.ts"
import { type LeaseSource, makeLeases, type Terms } from "./Leases.ts"

const DEFAULT_CONCURRENCY = 1000
const MAX_PULLED_EVENTS = 1000
const MAX_WAIT_MILLIS = 60_000
const DEFAULT_LEASE_MILLIS = 30_000
const MAX_LEASE_MILLIS = 24 * 60 * 60_000

/** A subscription that other processes pull from. */
export interface WorkerOptions extends DeliveryOptions {
  readonly on: string | ReadonlyArray<string>
  /** What an ack may publish. Anything outside `/eva`, when absent. */
  readonly emits?: string | ReadonlyArray<string> | undefined
}

const parsePull = (request: PullRequest, limit: TenantLimit): Terms =>
  parseFields("A pull", request, {
    tenant: (tenant) => chooseTenant(limit, tenant) ?? limit,
    max: (max) => parseWithin("max", max ?? 1, 1, MAX_PULLED_EVENTS),
    waitMs: (millis) => parseWithin("waitMs", millis ?? 0, 0, MAX_WAIT_MILLIS),
    leaseMs: (millis) => parseWithin("leaseMs", millis ?? DEFAULT_LEASE_MILLIS, 1, MAX_LEASE_MILLIS),
  })

interface Limited<Request> {
  readonly request: Request
  readonly limit: TenantLimit
}

/** How long a pull waits on its own node before it asks the others again. */
const ROUND_MILLIS = 200

/** Leases a subscription's events from every node's partitions, and sends each ack to the node that gave the lease. */
const leaseFromAnyNode = Effect.fnUntraced(function* (
  name: string,
  local: LeaseSource<Terms>,
): Effect.fn.Return<LeaseSource<Terms>, never, EventLog | Rpc | Executor | Generation> {
  const [{ peers }, rpc, { now }, { isCurrent }] = yield* Effect.all([EventLog, Rpc, Executor, Generation])
  const pull = rpc.offer(`pull/${name}`, (terms: Terms) => local.pull(terms), isCurrent)
  const ack = rpc.offer(
    `ack/${name}`,
    ({ request, limit }: Limited<AckRequest>) => local.ack(request, limit),
    isCurrent,
  )
  const nack = rpc.offer(
    `nack/${name}`,
    ({ request, limit }: Limited<NackRequest>) => local.nack(request, limit),
    isCurrent,
  )
  let turn = 0

  // A lease from a node that has left goes to this node, which refuses it as expired.
  const nodeOf = (request: { readonly lease?: unknown } | undefined): Effect.Effect<string, EvaError> =>
    Effect.map(peers.others, (nodes) => nodes.find((node) => String(request?.lease).endsWith(`@${node}`)) ?? peers.self)

  return {
    pull: Effect.fnUntraced(function* (terms: Terms) {
      if (!peers.self) return yield* local.pull(terms)
      const deadline = now() + terms.waitMs
      for (;;) {
        const nodes = [peers.self, ...(yield* peers.others)]
        const left = Math.max(0, deadline - now())
        // Each pull begins at another node, so that a busy one cannot starve the rest.
        const first = turn++ % nodes.length
        for (const node of [...nodes.slice(first), ...nodes.slice(0, first)]) {
          const leases = yield* Effect.orElseSucceed(pull(node, { ...terms, waitMs: 0 }), () => [])
          if (leases.length > 0) return leases
        }
        const leases = yield* local.pull({ ...terms, waitMs: Math.min(left, ROUND_MILLIS) })
        if (leases.length > 0 || left <= ROUND_MILLIS) return leases
      }
    }),
    ack: (request, limit) => Effect.flatMap(nodeOf(request), (node) => ack(node, { request, limit })),
    nack: (request, limit) => Effect.flatMap(nodeOf(request), (node) => nack(node, { request, limit })),
  }
})

/** A definition whose events are pulled. */
export interface WorkerDefinition extends ActorDefinition {
  readonly kind: "worker"
  readonly pool: LeaseSource<PullRequest>
}

export const isWorker = (definition: ActorDefinition): definition is WorkerDefinition => definition.kind === "worker"

export const workerDefinition = (
  name: AgentId,
  options: WorkerOptions,
  findings: Findings,
): ActorDefinition | undefined => {
  const parsed = findings.parse(["workers", name], options, {
    on: patternsOf,
    emits: ifGiven(patternsOf),
    ...deliveryParsers(DEFAULT_CONCURRENCY, options),
  })
  if (!parsed) return undefined
  const { on, emits, ...policy } = parsed
  let pool: LeaseSource<PullRequest> | undefined
  const definition: WorkerDefinition = {
    name,
    kind: "worker",
    on,
    emits,
    topics: [],
    get pool() {
      return pool!
    },
    open: Effect.fnUntraced(function* (interests) {
      const local = yield* makeLeases(definition)
      const anywhere = yield* leaseFromAnyNode(name, local)
      pool = {
        ...anywhere,
        pull: (request, limit) =>
          Effect.flatMap(
            attempt(() => parsePull(request, limit)),
            anywhere.pull,
          ),
      }
      return [
        { name, interests, ...policy, ...(yield* Invocations).hooks(name, sourceOf(definition)), ...local.subscriber },
      ]
    }),
  }
  return definition
}
