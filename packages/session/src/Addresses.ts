import { type KernelService, randomId } from "@evabus/agent-runtime"
import type { EvaError, Principal } from "@evabus/core"
import type { Draft } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { addressId, creation } from "./Records.ts"
import { ADDRESSES } from "./Tables.ts"

/** The session that a key leads to, if there is one that has not ended. */
export const findSession = (
  { host }: KernelService,
  agent: string,
  key: string,
): Effect.Effect<string | undefined, EvaError> =>
  Effect.map(host.log.dictionaries.read(ADDRESSES, [addressId(agent, key)], "synced"), ([id]) => id ?? undefined)

const findOrMake = Effect.fnUntraced(function* (
  { host }: KernelService,
  origin: { readonly agent: string; readonly key: string; readonly owner: Principal },
  along: (sessionId: string) => ReadonlyArray<Draft>,
): Effect.fn.Return<string, EvaError> {
  const { dictionaries, writer } = host.log
  const address = addressId(origin.agent, origin.key)
  const [stored] = yield* dictionaries.read(ADDRESSES, [address], "latest")
  // Another may have made or ended it since the read, and then the answer is in memory.
  const latest = dictionaries.peek(ADDRESSES, address)
  const existing = latest === undefined ? stored : latest
  if (writer.refusal) return yield* writer.refusal
  const id = existing ?? `s_${randomId(host)}`
  if (!existing) {
    const { events, writes } = creation(id, origin, { now: host.now(), lineage: { hops: 0 } })
    writer.record({ events: [...events, ...along(id)], writes })
  }
  if (dictionaries.peek(ADDRESSES, address) !== undefined) yield* host.log.synced
  return id
})

/** The session that a key leads to, made if need be, in one commit with `along`. Callers at once all get the same one. */
export const sessionAt: typeof findOrMake = (kernel, origin, along) =>
  kernel.host.log.exclusively(addressId(origin.agent, origin.key), findOrMake(kernel, origin, along))
