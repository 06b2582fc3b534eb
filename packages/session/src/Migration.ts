import { adoptRequests, derivedId, type OldRun } from "@evabus/agent-runtime"
import { type ContentPart, decodeJson, type SessionData, type StoredPart } from "@evabus/core"
import { type Entry, type Migration, ofStream, scanEvents } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { type Blob, insertBlobs } from "./Blobs.ts"
import { splitFile } from "./Files.ts"

/** Format 2 numbered a tool's calls to each address. No call that is under way has a higher number than this. */
const MAX_CALLS_TO_ONE_ADDRESS = 10_000

/** The step that a turn has reached. */
interface OpenStep {
  /** The turn's first message. */
  readonly message: Entry
  readonly requestedAt: number
  /** The operation IDs of the step's calls, and of their approval functions. */
  readonly operations: ReadonlyArray<string>
}

/** Gives journal entries to the invocations of tools that a stop or a crash cut off under format 2. */
export const adoptToolsRequests: Migration = Effect.fnUntraced(function* (database) {
  const sessions = yield* database.rows<[string]>("SELECT id FROM sessions WHERE status IN ('running', 'parked')")
  const steps = new Map<string, OpenStep>()
  for (const [session] of sessions) {
    const queue: Array<Entry> = []
    let [message, step]: [Entry | undefined, OpenStep | undefined] = [undefined, undefined]
    const fold = (entry: Entry): void => {
      const type = entry.topic.slice(entry.topic.lastIndexOf("/") + 1)
      if (type === "user.message") queue.push(entry)
      else if (type === "turn.completed") step = undefined
      else if (type === "turn.started" || type === "turn.steered") {
        const [first] = queue.splice(0, decodeJson<SessionData["turn.steered"]>(entry.json).messages.length)
        if (type === "turn.started") message = first
      } else if (type === "actions.requested" && message) {
        const { calls } = decodeJson<SessionData["actions.requested"]>(entry.json)
        const operations = calls.flatMap(({ callId }) => [
          derivedId(session, callId),
          derivedId(session, callId, "approval"),
        ])
        step = { message, requestedAt: entry.seq, operations }
      }
    }
    yield* scanEvents(database, 0, ofStream(session), (entry) => Effect.sync(() => fold(entry)))
    if (step) steps.set(message!.id, step)
  }

  const runsOf: OldRun = ({ causationId = "", seq, source, target, topic, key = "", requestId }) =>
    Effect.sync(() => {
      const step = steps.get(causationId)
      if (!step || seq < step.requestedAt) return []
      const name = target && "agent" in target ? target.agent : undefined
      const capability = name?.match(/^eva:capability:(.+)/u)?.[1]
      const address = JSON.stringify([capability ? { capability } : name ? { agent: name } : { topic }, key])
      for (let ordinal = 1; ordinal <= MAX_CALLS_TO_ONE_ADDRESS; ordinal++) {
        const scope = step.operations.find((operation) => derivedId(operation, address, ordinal) === requestId)
        if (scope) return [{ actor: source.slice("agent:".length), seq: step.message.seq, scope }]
      }
      return []
    })
  const first = steps.values().reduce((least, { requestedAt }) => Math.min(least, requestedAt), Number.MAX_SAFE_INTEGER)
  yield* adoptRequests(database, "agent", first, runsOf)
})

/** Where format 2 had files: in a message, and in the history that a fork began with. */
interface OldPayload {
  content?: Array<ContentPart | StoredPart>
  fork?: { messages: Array<{ role: string; content?: Array<ContentPart | StoredPart> }> }
}

const WITH_FILES = `SELECT seq FROM events WHERE in_stream
  AND (topic LIKE '%/user.message' OR topic LIKE '%/session.created') AND payload LIKE '%"mediaType":%'`

/** Takes the files' bytes out of format 2's events, one event at a time. */
export const moveFilesOut: Migration = Effect.fnUntraced(function* (database) {
  for (const [seq] of yield* database.rows<[number]>(WITH_FILES)) {
    const [row] = yield* database.rows<[string, string]>("SELECT key, payload FROM events WHERE seq = ?", [seq])
    const [session, payload] = [row![0], decodeJson<OldPayload>(row![1])]
    const blobs: Array<Blob> = []
    for (const message of [payload, ...(payload.fork?.messages ?? [])]) {
      message.content &&= message.content.map((part) => {
        if (!("data" in part)) return part
        const { file, blob } = splitFile(part)
        blobs.push(blob)
        return file
      })
    }
    yield* insertBlobs(database, session, blobs)
    yield* database.rows("UPDATE event_rows SET payload = ? WHERE seq = ?", [JSON.stringify(payload), seq])
  }
})
