import { bulk, TICK } from "@evabus/eventbus"
import type { Host } from "@evabus/scheduler"
import * as Effect from "effect/Effect"

const selectStored = bulk<[id: string]>(1, (ids) => `SELECT id FROM tokens WHERE id IN (${ids})`)

/** Tells whoever has opened something with a token that it is revoked. Other nodes find that out from the store. */
export class Revocations {
  readonly #revoked = new Set<string>()
  /** Each with the ID of the token that it waits for. */
  readonly #watchers = new Map<() => void, string>()

  constructor({ log, fork }: Host) {
    log.peers.hear(TICK, () => {
      const watched = new Set(this.#watchers.values())
      const announceMissing = (stored: ReadonlyArray<[string]>): void =>
        watched.difference(new Set(stored.flat())).forEach((id) => this.announce(id))
      fork(Effect.map(selectStored(log.database, [...watched]), announceMissing))
    })
  }

  announce(id: string): void {
    this.#revoked.add(id)
    for (const [watcher, watched] of this.#watchers) if (watched === id && this.#watchers.delete(watcher)) watcher()
  }

  await(id: string): Effect.Effect<void> {
    return Effect.callback((resume) => {
      const watcher = (): void => resume(Effect.void)
      if (this.#revoked.has(id)) return watcher()
      this.#watchers.set(watcher, id)
      return Effect.sync(() => this.#watchers.delete(watcher))
    })
  }
}
