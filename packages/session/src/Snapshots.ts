import {
  decodeJson,
  emptySession,
  type EvaError,
  type Lineage,
  type Message,
  type SessionData,
  type SessionState,
} from "@evabus/core"
import type { Entry, Log, Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { deflateRawSync, inflateRawSync } from "node:zlib"
import { typeOf } from "./Records.ts"
import { snapshots } from "./Tables.ts"

// A snapshot is a session's state as one of its turns ends, without its queue and without what the model will never
// be sent again. It commits with that turn's `turn.completed`, and is compressed, since it repeats what the events hold.

const FASTEST = { level: 1 }

/** Where a snapshot stands in its session's events. A turn's own `seq` is not known before it commits. */
export interface Mark {
  /** The `seq` of the last message that had been taken. Every later message is queued, wherever it lies. */
  readonly message: number
  readonly turn: number
}

export interface Snapshot extends Mark {
  readonly state: SessionState
  readonly lineage: Lineage
  /** The length of its JSON. */
  readonly characters: number
}

/** What is kept of a summarised message: its role, or for results their calls' IDs, which no later call may have. */
type Stub = "user" | "assistant" | ReadonlyArray<string>

interface Stored extends Omit<SessionState, "messages"> {
  readonly messages: ReadonlyArray<Message | Stub>
  readonly lineage: Lineage
}

const EMPTY = { user: { role: "user", content: [] }, assistant: { role: "assistant", model: "", content: [] } } as const

const toStub = (message: Message): Stub =>
  message.role === "tool" ? message.results.map(({ callId }) => callId) : message.role

const toMessage = (stored: Message | Stub): Message => {
  if (typeof stored === "string") return EMPTY[stored]
  return "role" in stored
    ? stored
    : { role: "tool", results: stored.map((callId) => ({ callId, tool: "", status: "ok" })) }
}

/** The retry of a failed turn brings its messages back, so they are kept whole. */
const shrink = (state: SessionState, lineage: Lineage): Stored => {
  const keptFrom = Math.min(state.compaction?.keptFrom ?? 0, state.messages.length - 1)
  const messages = state.messages.map((message, index) => (index < keptFrom ? toStub(message) : message))
  for (const { from, to } of state.failed)
    for (let index = from; index < to; index++) messages[index] = state.messages[index]!
  const requests = state.requests.map((request) =>
    request.resolution ? { ...request, input: null, prompt: "" } : request,
  )
  return { ...state, messages, requests, queue: [], lineage }
}

const expand = ({ lineage: _, messages, ...rest }: Stored): SessionState => ({
  ...emptySession,
  ...rest,
  messages: messages.map(toMessage),
})

/** A snapshot of a session whose turn has just ended, and the write that stores it. */
export const takeSnapshot = (
  session: string,
  message: number,
  state: SessionState,
  lineage: Lineage,
): Snapshot & { readonly write: Write } => {
  const stored = shrink(state, lineage)
  const json = JSON.stringify(stored)
  const write = snapshots.put([session], [message, state.turns, deflateRawSync(json, FASTEST).toString("base64")])
  return { message, turn: state.turns, state: expand(stored), lineage, characters: json.length, write }
}

export const readSnapshot = ({ database }: Log, session: string): Effect.Effect<Snapshot | undefined, EvaError> =>
  Effect.map(
    database.rows<[number, number, string]>("SELECT message, turn, state FROM session_snapshots WHERE session = ?", [
      session,
    ]),
    ([row]) => {
      if (!row) return undefined
      const [message, turn, compressed] = row
      const json = inflateRawSync(Buffer.from(compressed, "base64")).toString()
      const stored = decodeJson<Stored>(json)
      return { message, turn, state: expand(stored), lineage: stored.lineage, characters: json.length }
    },
  )

export const readMark = ({ database }: Log, session: string): Effect.Effect<Mark | undefined, EvaError> =>
  Effect.map(
    database.rows<[number, number]>("SELECT message, turn FROM session_snapshots WHERE session = ?", [session]),
    ([row]) => row && { message: row[0], turn: row[1] },
  )

/**
 * Visits the events of a session that the snapshot at `mark` lacks, or with no snapshot, all of them. It calls `reached`
 * as it reaches the log's head, with no commit in between.
 */
export const visitSince = Effect.fnUntraced(function* (
  { reader, writer, upToDate }: Log,
  filter: { readonly stream: string; readonly where?: (entry: Entry) => boolean },
  mark: Mark | undefined,
  visit: (entry: Entry) => void,
  reached?: () => void,
): Effect.fn.Return<void, EvaError> {
  // A snapshot can be read a moment before this process has seen the events of its commit.
  if (mark) yield* Effect.andThen(upToDate, writer.level)
  let isPast = !mark
  for (let position = mark?.message ?? 0; position < writer.head;) {
    const page = yield* reader.page(position, filter)
    for (const entry of page.entries) {
      const type = typeOf(entry.topic)
      if (isPast || type === "user.message") visit(entry)
      else if (type === "turn.completed")
        isPast = decodeJson<SessionData["turn.completed"]>(entry.json).turn === mark?.turn
    }
    position = page.through
  }
  reached?.()
})
