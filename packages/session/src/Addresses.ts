import type { KernelService } from "@evabus/agent-runtime"
import type { EvaError, Lineage, Principal } from "@evabus/core"
import type { Draft } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { addressId, type Creation, creation, ROOT } from "./Records.ts"
import { ADDRESSES } from "./Tables.ts"

interface Origin {
  readonly agent: string
  readonly key: string
  /** Whose it is, if it has to be made. */
  readonly owner: Principal
}

/** The session that a key leads to, if there is one that has not ended. */
export const findSession = (
  { host }: KernelService,
  agent: string,
  key: string,
): Effect.Effect<string | undefined, EvaError> =>
  Effect.map(host.log.keyValue.read(ADDRESSES, [addressId(agent, key)], "synced"), ([id]) => id ?? undefined)

/**
 * Hands `record` the session that a key leads to: one that exists, with nothing to record, or a new one. It must record
 * that in the same instant, which is what gives all callers in this process the same session.
 */
export const findOrMake = <A>(
  { host }: KernelService,
  origin: Origin,
  lineage: Lineage,
  record: (session: Creation) => A,
): Effect.Effect<A, EvaError> => {
  const { keyValue } = host.log
  const address = addressId(origin.agent, origin.key)
  return Effect.map(keyValue.read(ADDRESSES, [address], "latest"), ([stored]) => {
    // Another may have made or ended it since the read, and then the answer is in memory.
    const latest = keyValue.peek(ADDRESSES, address)
    const id = latest === undefined ? stored : latest
    return record(id ? { id, events: [], writes: [] } : creation(host, origin, lineage))
  })
}

/** The session that a key leads to, made if need be, in one commit with `along`. Any node may ask. */
export const sessionAt = (
  kernel: KernelService,
  origin: Origin,
  along: (sessionId: string) => ReadonlyArray<Draft>,
): Effect.Effect<string, EvaError> => {
  const { writer, keyValue, exclusively, synced } = kernel.host.log
  const address = addressId(origin.agent, origin.key)
  const work = Effect.gen(function* () {
    if (writer.refusal) return yield* writer.refusal
    const sessionId = yield* findOrMake(kernel, origin, ROOT, ({ id, events, writes }) => {
      if (events.length > 0)
        writer.record((commit) => {
          commit.publish([...events, ...along(id)])
          commit.write(writes)
        })
      return id
    })
    if (keyValue.peek(ADDRESSES, address) !== undefined) yield* synced
    return sessionId
  })
  return exclusively(address, work)
}
