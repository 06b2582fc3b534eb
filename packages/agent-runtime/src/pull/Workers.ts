import {
  type AckRequest,
  type AgentId,
  type EvaError,
  expectKeys,
  type Lease,
  type NackRequest,
  parseWithin,
  type PullRequest,
  type Receipt,
} from "@evabus/core"
import * as Effect from "effect/Effect"
import { DELIVERY_OPTIONS, parseDelivery, patternsOf, type ActorDefinition } from "../define/ActorDefinition.ts"
import type { WorkerOptions } from "../define/Definitions.ts"
import type { Findings } from "../define/Program.ts"
import { attempt, type KernelService } from "../Kernel.ts"
import { sourceOf } from "../run/Outbox.ts"
import { type LeaseTable, Leases } from "./Leases.ts"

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
    open: Effect.fnUntraced(function* (kernel, interests) {
      const table = yield* kernel.share(`table ${name}`, (): LeaseTable => ({
        pulls: new Set(),
        held: new Map(),
        closed: false,
      }))
      const local = new Leases(kernel, definition, table)
      const anywhere = leaseFromAnyNode(kernel, name, local)
      pool = {
        ...anywhere,
        pull: (request) =>
          Effect.flatMap(
            attempt(() => parsePull(request)),
            anywhere.pull,
          ),
      }
      return [
        { name, interests, ...policy, ...kernel.invocations.hooks(name, sourceOf(definition)), ...local.subscriber },
      ]
    }),
  }
  return definition
}

/** How long a pull waits on its own node before it asks the others again. */
const ROUND_MILLIS = 200

/** A pull that has been checked. */
export interface Terms {
  readonly max: number
  readonly waitMs: number
  readonly leaseMs: number
}

export interface LeaseSource<Pull> {
  pull(request: Pull): Effect.Effect<ReadonlyArray<Lease>, EvaError>
  ack(request: AckRequest): Effect.Effect<ReadonlyArray<Receipt>, EvaError>
  nack(request: NackRequest): Effect.Effect<void, EvaError>
}

/** A lease names the node that holds it in memory. */
export const leaseOf = (node: string, id: string): string => (node ? `${id}@${node}` : id)

/** Lends a subscription's events from every node's partitions, and takes each ack to the node that lent the event. */
export const leaseFromAnyNode = (
  { host, isCurrent }: KernelService,
  name: string,
  local: LeaseSource<Terms>,
): { readonly [Method in keyof LeaseSource<Terms>]: OmitThisParameter<LeaseSource<Terms>[Method]> } => {
  const { peers } = host.log
  const pull = host.rpc.offer(`pull/${name}`, (terms: Terms) => local.pull(terms), isCurrent)
  const ack = host.rpc.offer(`ack/${name}`, (request: AckRequest) => local.ack(request), isCurrent)
  const nack = host.rpc.offer(`nack/${name}`, (request: NackRequest) => local.nack(request), isCurrent)
  let turn = 0

  // A lease of a node that is gone is refused here, as one that has expired.
  const lenderOf = (request: { readonly lease?: unknown } | undefined): Effect.Effect<string, EvaError> =>
    Effect.map(peers.others, (nodes) => nodes.find((node) => String(request?.lease).endsWith(`@${node}`)) ?? peers.self)

  return {
    pull: Effect.fnUntraced(function* (terms: Terms) {
      if (!peers.self) return yield* local.pull(terms)
      const deadline = host.now() + terms.waitMs
      for (;;) {
        const nodes = [peers.self, ...(yield* peers.others)]
        const left = Math.max(0, deadline - host.now())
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
}
