import {
  AgentId,
  type DeadLetter,
  decodeJson,
  type EvaError,
  Event,
  type JsonObject,
  parseTopic,
  type RecordedEntry,
  type RecordedInvocation,
  type Recording,
} from "@evabus/core"
import { type Commit, type Entry, EventLog, fromEvent, RUNTIME, toEvent } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import { fingerprintOf } from "../invoke/Fingerprint.ts"
import { Invocations } from "../invoke/Invocations.ts"
import { type Request, responseDraft, type StoredRequest } from "../invoke/Request.ts"
import { JournalEntry } from "../journal/Entry.ts"
import { JournalRows, Journals } from "../journal/Journals.ts"
import { type NamedRow, readPostmortem } from "../journal/Postmortem.ts"
import { STATES } from "../Tables.ts"

// Turns what the store has of a failed run into a recording, and a recording into the rows of a test's store.

const decodeEntry = Schema.decodeUnknownSync(JournalEntry)
const decodeEvent = Schema.decodeUnknownSync(Event)

const toRecorded = ({ scope, name, entry, result }: NamedRow): RecordedEntry => ({
  scope,
  name,
  // A replay would refuse calls that have raced.
  entry: decodeJson<JsonObject>(JSON.stringify({ ...entry, origin: undefined })),
  ...(result !== null && { result: entry._tag === "Wait" ? toEvent(decodeJson<Entry>(result)) : decodeJson(result) }),
})

export const recordInvocation = (request: StoredRequest): Effect.Effect<RecordedInvocation, EvaError, Invocations> =>
  Effect.map(
    Invocations.use((invocations) => invocations.findOutcome(request)),
    (response) => ({
      request: toEvent(request),
      responder: request.note.responder,
      replyTo: request.note.replyTo,
      response,
    }),
  )

/** `instance` is that of an actor with a state. */
export const recordRun = Effect.fnUntraced(function* (
  { agent, event: { seq }, error }: DeadLetter,
  instance: string | undefined,
): Effect.fn.Return<
  Pick<Recording, "state" | "journal" | "failedSteps" | "invocations">,
  EvaError,
  EventLog | Journals | Invocations
> {
  const [log, journals, invocations] = yield* Effect.all([EventLog, Journals, Invocations])
  const postmortem = yield* readPostmortem(journals, agent, seq)
  const stored = [...(yield* journals.readAll(agent, seq))].flatMap(([scope, { byName }]) =>
    Array.from(byName, ([name, row]) => ({ scope, name, ...row })),
  )
  const hasFailed = ({ entry }: NamedRow): boolean => entry._tag === "Step" && entry.state === "failed"
  // A replay emits again, and finds the undone steps as they were before.
  const counts = ({ entry }: NamedRow): boolean =>
    entry._tag === "Step" ? entry.state !== "started" : entry._tag !== "Emit" && entry._tag !== "Undone"
  const cutOff = [error.context?.["outcomeUnknown"] ?? []]
    .flat()
    .filter((name) => typeof name === "string")
    .filter((name) => !stored.some((row) => row.name === name && row.entry.ended))
    .map((name): NamedRow => ({
      scope: "",
      name,
      entry: { _tag: "Step", state: "started" },
      result: null,
    }))
  const rows = [...stored.filter(counts), ...postmortem.steps.filter((row) => !hasFailed(row)), ...cutOff]

  const recorded: Array<RecordedInvocation> = []
  for (const { entry } of rows) {
    const request = entry._tag === "Invocation" ? yield* invocations.findRequest(entry.request) : undefined
    if (request) recorded.push(yield* recordInvocation(request))
  }
  const isCurrent = postmortem.state === undefined && instance !== undefined
  const [state] = isCurrent ? yield* log.keyValue.read(STATES, [`${agent} ${instance}`], "synced") : [postmortem.state]
  const order = ({ entry }: NamedRow): number => entry.ended?.order ?? Number.MAX_SAFE_INTEGER
  return {
    state: state
      ? {
          version: Number.parseInt(state),
          value: decodeJson(state.slice(state.indexOf(" "))),
          ...(isCurrent && { isCurrent }),
        }
      : undefined,
    journal: rows.toSorted((a, b) => order(a) - order(b)).map(toRecorded),
    failedSteps: postmortem.steps.filter(hasFailed).map(toRecorded),
    invocations: recorded,
  }
})

export const requestOf = ({ request, responder, replyTo }: RecordedInvocation): Request => ({
  ...fromEvent(request),
  requestId: request.requestId!,
  note: { responder: AgentId.parse(responder), ...(replyTo !== undefined && { replyTo: parseTopic(replyTo) }) },
})

/**
 * Stores a recording's state, its journal and the answers that the journal names, and gives the entries. It leaves out
 * each invocation that failed with no success after it, so that a fix may call with another input.
 */
export const restoreRun = (commit: Commit, recording: Recording, instance: string): Array<NamedRow> => {
  const { actor, events, state, journal = [], invocations } = recording
  if (state)
    commit.write({
      namespace: STATES,
      id: `${actor} ${instance}`,
      value: `${state.version} ${JSON.stringify(state.value)}`,
    })
  const byId = new Map(invocations.map((each) => [each.request.id, each]))
  const hasLaterSuccess = new Set<string>()

  return journal.toReversed().flatMap(({ scope, name, entry: given, result: value }): Array<NamedRow> => {
    let entry = decodeEntry(given)
    if (entry._tag === "Invocation") {
      const invocation = byId.get(entry.request)
      const { response, replyTo } = invocation ?? {}
      const isGood = replyTo !== undefined || response?.status === "completed"
      if (!invocation || !entry.ended || !(isGood || (response && hasLaterSuccess.has(scope)))) return []
      const request = requestOf(invocation)
      // Redaction may have changed the input.
      entry = { ...entry, input: fingerprintOf(request) }
      commit.publish(response && replyTo === undefined ? [request, responseDraft(request, response, RUNTIME)] : request)
    }
    if (entry.ended) hasLaterSuccess.add(scope)
    const result =
      value === undefined ? null : JSON.stringify(entry._tag === "Wait" ? fromEvent(decodeEvent(value)) : value)
    commit.write(new JournalRows({ actor, seq: events[0]!.seq, scope }).put(name, entry, result))
    return [{ scope, name, entry, result }]
  })
}
