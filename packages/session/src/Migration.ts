import { adoptRequests, derivedId, type OldRun } from "@evabus/agent-runtime"
import { decodeJson, type SessionData } from "@evabus/core"
import { type Entry, type Migration, ofStream, scanEvents } from "@evabus/eventbus"
import * as Effect from "effect/Effect"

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
