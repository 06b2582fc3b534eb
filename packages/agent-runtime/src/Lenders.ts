import type { AckRequest, EvaError, Lease, NackRequest, Receipt } from "@evabus/core"
import * as Effect from "effect/Effect"
import type { KernelService } from "./Kernel.ts"

/** How long a pull waits on its own node before it asks the others again. */
const ROUND_MILLIS = 200

/** A pull that has been checked. */
export interface Terms {
  readonly max: number
  readonly waitMs: number
  readonly leaseMs: number
}

export interface Lender<Pull> {
  pull(request: Pull): Effect.Effect<ReadonlyArray<Lease>, EvaError>
  ack(request: AckRequest): Effect.Effect<ReadonlyArray<Receipt>, EvaError>
  nack(request: NackRequest): Effect.Effect<void, EvaError>
}

/** A lease names the node that holds it in memory. */
export const leaseOf = (node: string, id: string): string => (node ? `${id}@${node}` : id)

/** Lends a subscription's events from every node's partitions, and takes each ack to the node that lent the event. */
export const lendAnywhere = (
  { host, isCurrent }: KernelService,
  name: string,
  local: Lender<Terms>,
): { readonly [Method in keyof Lender<Terms>]: OmitThisParameter<Lender<Terms>[Method]> } => {
  const { peers } = host.log
  const pull = host.calls.offer(`pull/${name}`, (terms: Terms) => local.pull(terms), isCurrent)
  const ack = host.calls.offer(`ack/${name}`, (request: AckRequest) => local.ack(request), isCurrent)
  const nack = host.calls.offer(`nack/${name}`, (request: NackRequest) => local.nack(request), isCurrent)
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
