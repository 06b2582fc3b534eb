import { type EvaError, unavailable } from "@evabus/core"
import { type Log, type Write, writing } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { Item } from "../delivery/Mailbox.ts"
import type { Mailboxes } from "../delivery/Mailboxes.ts"

// What an operator's actions do to the mailboxes that this node has in memory.

const hasAny = ({ entry, batch }: Item, seqs: ReadonlySet<number>): boolean =>
  (batch ?? [entry]).some(({ seq }) => seqs.has(seq))

export const isRunningAny = (mailboxes: Mailboxes, seqs: ReadonlySet<number>): boolean =>
  mailboxes.all().some(({ attempt, items, next }) => attempt && items[next] && hasAny(items[next], seqs))

/** Drops events that are being deleted, unless they are running. The loader drops those that only have rows. */
export const discardEvents = (log: Log, mailboxes: Mailboxes, seqs: ReadonlySet<number>): void => {
  for (const mailbox of mailboxes.all()) {
    const wasWaiting = mailbox.isWaiting
    const idle = mailbox.items.slice(mailbox.next + Number(!wasWaiting))
    const deleted = idle.filter((item) => hasAny(item, seqs))
    // The loader keeps what is left of a batch.
    for (const item of deleted.filter(({ batch }) => !batch)) {
      log.writer.record((commit) => mailboxes.finishItem(commit, item))
      mailbox.items.splice(mailbox.items.indexOf(item), 1)
    }
    if (wasWaiting && deleted.length > 0) mailboxes.reload(mailbox)
  }
}

/** Has the loader look at every blocked mailbox again, since the event that blocked it may be gone. */
export const unblockAll = (mailboxes: Mailboxes): void => {
  for (const mailbox of mailboxes.all()) mailbox.unblock?.()
}

/** Sends every waiting mailbox back to its rows, so that older events which are added now come first. */
export const reloadWaiting = (mailboxes: Mailboxes): void => {
  for (const mailbox of mailboxes.all()) if (mailbox.isWaiting) mailboxes.reload(mailbox)
}

/** Unblocks a key that a dead letter holds, with that event or without it, in one commit with `writes`. */
export const resolveHeld = Effect.fnUntraced(function* (
  { writer }: Log,
  mailboxes: Mailboxes,
  key: string,
  seq: number,
  decision: "retry" | "drop",
  writes: ReadonlyArray<Write>,
): Effect.fn.Return<void, EvaError> {
  for (;;) {
    const mailbox = mailboxes.ofStarted(key, seq)
    if (!mailbox) return yield* unavailable("Its key has just moved. Try again.")
    if (mailbox.unblock) {
      const write =
        decision === "retry"
          ? mailboxes.pending.put(key, seq, { origin: "revived", revival: writer.head }, mailbox)
          : mailboxes.pending.remove(key, seq)
      if (decision === "drop") mailboxes.countRows(mailbox, -1)
      writer.record(writing([write, ...writes]))
      return mailbox.unblock()
    }
    // After a restart, a held mailbox is blocked only once the loader has come to it. A failing store may never load it.
    if (writer.refusal) return yield* writer.refusal
    mailboxes.markUnrated(key, seq)
    mailboxes.load()
    yield* Effect.yieldNow
  }
})
