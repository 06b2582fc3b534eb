import {
  type AckRequest,
  type AgentId,
  attempt,
  type EvaError,
  expectKeys,
  type NackRequest,
  parseWithin,
  type PullRequest,
} from "@evabus/core"
import { EventLog } from "@evabus/eventbus"
import { Executor, Rpc } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { type ActorDefinition, type ActorServices, Generation } from "../define/ActorDefinition.ts"
import { DELIVERY_OPTIONS, type Findings, parseDelivery, patternsOf } from "../define/Checks.ts"
import type { WorkerOptions } from "../define/Definitions.ts"
import { Invocations } from "../invoke/Invocations.ts"
import { sourceOf } from "../run/Outbox.ts"
import { type LeaseSource, makeLeases, type Terms } from "./Leases.ts"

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

/** How long a pull waits on its own node before it asks the others again. */
const ROUND_MILLIS = 200

/** Lends a subscription's events from every node's partitions, and takes each ack to the node that lent the event. */
const leaseFromAnyNode = Effect.fnUntraced(function* (
  name: string,
  local: LeaseSource<Terms>,
): Effect.fn.Return<LeaseSource<Terms>, never, ActorServices> {
  const [{ peers }, rpc, { now }, { isCurrent }] = yield* Effect.all([EventLog, Rpc, Executor, Generation])
  const pull = rpc.offer(`pull/${name}`, (terms: Terms) => local.pull(terms), isCurrent)
  const ack = rpc.offer(`ack/${name}`, (request: AckRequest) => local.ack(request), isCurrent)
  const nack = rpc.offer(`nack/${name}`, (request: NackRequest) => local.nack(request), isCurrent)
  let turn = 0

  // A lease of a node that is gone is refused here, as one that has expired.
  const lenderOf = (request: { readonly lease?: unknown } | undefined): Effect.Effect<string, EvaError> =>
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
    ack: (request) => Effect.flatMap(lenderOf(request), (node) => ack(node, request)),
    nack: (request) => Effect.flatMap(lenderOf(request), (node) => nack(node, request)),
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
  if (!findings.isObject(["workers", name], options, ["on", "emits", ...DELIVERY_OPTIONS])) return undefined
  const check = findings.at("workers", name)
  const policy = parseDelivery(options, DEFAULT_CONCURRENCY, check)
  let pool: LeaseSource<PullRequest> | undefined
  const definition: WorkerDefinition = {
    name,
    kind: "worker",
    on: check("on", () => patternsOf(options.on)) ?? [],
    emits: options.emits === undefined ? undefined : check("emits", () => patternsOf(options.emits)),
    topics: [],
    get pool() {
      return pool!
    },
    open: Effect.fnUntraced(function* (interests) {
      const local = yield* makeLeases(definition)
      const anywhere = yield* leaseFromAnyNode(name, local)
      pool = {
        ...anywhere,
        pull: (request) =>
          Effect.flatMap(
            attempt(() => parsePull(request)),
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
