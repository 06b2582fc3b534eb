import type { PublishInput, Runtime } from "evabus"
import { randomUUID } from "node:crypto"
import type { DatabaseSync } from "node:sqlite"
import { setTimeout as sleep } from "node:timers/promises"

const BATCH = 100
const POLL_MILLIS = 100
const RETRY_MILLIS = 2000

/** Call it in the transaction that makes the change, so that both are stored or neither is. */
export const addToOutbox = (database: DatabaseSync, event: PublishInput): void =>
  void database.prepare("INSERT INTO outbox (event) VALUES (?)").run(JSON.stringify({ id: randomUUID(), ...event }))

/**
 * Publishes the outbox in order until `signal` aborts. A row goes only once its event is on disk. After a crash between
 * the two it is published again, and evabus knows the repeat by its ID.
 */
export const relayOutbox = async (
  database: DatabaseSync,
  eva: Pick<Runtime, "publish">,
  signal: AbortSignal,
): Promise<void> => {
  const pause = (millis: number): Promise<void> => sleep(millis, undefined, { signal }).catch(() => {})
  while (!signal.aborted) {
    try {
      const rows = database.prepare("SELECT seq, event FROM outbox ORDER BY seq LIMIT ?").all(BATCH)
      if (rows.length > 0) {
        await eva.publish(rows.map(({ event }): PublishInput => JSON.parse(String(event))))
        database.prepare("DELETE FROM outbox WHERE seq <= ?").run(rows.at(-1)!["seq"]!)
      }
      if (rows.length < BATCH) await pause(POLL_MILLIS)
    } catch (error) {
      console.error("The outbox is held up.", error)
      await pause(RETRY_MILLIS)
    }
  }
}
