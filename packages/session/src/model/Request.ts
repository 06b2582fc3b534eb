import { decodeJson, type EvaError, notFound, type PastRequest, type PromptIds, type SessionState } from "@evabus/core"
import type { Log } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { isDeepStrictEqual } from "node:util"
import { deflateRawSync, inflateRawSync } from "node:zlib"
import { type Blob, blobId, readBlob } from "../Blobs.ts"
import type { AgentSpec } from "../define/Spec.ts"
import { storedStateAt } from "../Stored.ts"
import { toModelMessages, userText } from "./History.ts"
import type { ModelMessage, ModelRequest } from "./Model.ts"
import { asSent } from "./Reduced.ts"
import { loadFiles } from "./RequestFiles.ts"

// A request follows from the session's events and from what is stored here, so it can be made again after any deploy.

/** Each is stored apart, so that what differs for each customer or turn does not make a copy of the rest. */
export interface Instruction {
  readonly role: "system" | "user"
  readonly text: string
}

/** All else in a request that comes from the agent's code. */
export interface Settings extends Omit<ModelRequest, "system" | "messages" | "cacheKey"> {
  readonly requestFileBytes: number
}

export const toRequest = (
  session: string,
  instructions: ReadonlyArray<Instruction>,
  { requestFileBytes: _, ...settings }: Settings,
  history: ReadonlyArray<ModelMessage>,
): ModelRequest => {
  const textsOf = (role: Instruction["role"]): Array<string> =>
    instructions.filter((each) => each.role === role).map(({ text }) => text)
  const messages = [...textsOf("user").map(userText), ...history]
  return { system: textsOf("system").join("\n\n"), messages, ...settings, cacheKey: session }
}

const toBlob = (value: object): Blob => {
  const content = Buffer.from(JSON.stringify(value))
  return { id: blobId("p", content), content }
}

/** By agent, the parts of its last request, which are seldom other than the next one's. It spares hashing them. */
const lastParts = new WeakMap<AgentSpec, ReadonlyArray<{ readonly value: object; readonly blob: Blob }>>()

/** What `context.built` says of a request, and the blobs to store with it. Undefined where the last one said the same. */
export const changedPrompt = (
  spec: AgentSpec,
  { prompt: last }: SessionState,
  instructions: ReadonlyArray<Instruction>,
  settings: Settings,
): { readonly prompt: PromptIds; readonly blobs: ReadonlyArray<Blob> } | undefined => {
  const known = lastParts.get(spec) ?? []
  const parts = [settings, ...instructions].map((value, index) =>
    isDeepStrictEqual(known[index]?.value, value) ? known[index]! : { value, blob: toBlob(value) },
  )
  lastParts.set(spec, parts)
  const ids = parts.map(({ blob }) => blob.id)
  const before = last ? [last.tools, ...last.instructions] : []
  if (ids.length === before.length && ids.every((id, index) => id === before[index])) return undefined
  const blobs = parts.map(({ blob }) => blob).filter(({ id }) => !before.includes(id))
  return { prompt: { instructions: ids.slice(1), tools: ids[0]! }, blobs }
}

/** A request for a summary is stored whole and compressed, since how its transcript was cut is in no event. */
export const summaryBlob = (model: string, request: ModelRequest): Blob => {
  const content = deflateRawSync(JSON.stringify({ model, request }))
  return { id: blobId("p", content), content }
}

/** The last request of a session whose event is at `upTo` or before it. */
export const rebuildRequest = Effect.fnUntraced(function* (
  log: Log,
  session: string,
  upTo: number,
): Effect.fn.Return<PastRequest, EvaError> {
  const read = <A>(id: string): Effect.Effect<A, EvaError> =>
    Effect.map(readBlob(log.database, id), (content) => decodeJson<A>(content.toString()))
  const found = yield* storedStateAt(
    log,
    session,
    ({ type, data }) => type === "context.built" || (type === "context.compacted" && !!data.request),
    ({ seq }) => seq > upTo,
  )
  if (!found)
    return yield* notFound(`This session had made no request${upTo === Infinity ? " yet" : ` by seq ${upTo}`}.`)
  const { event, state } = found
  const { seq, type, data } = event
  if (type === "context.compacted") {
    const json = inflateRawSync(yield* readBlob(log.database, data.request!)).toString()
    return { seq, ...decodeJson<Omit<PastRequest, "seq">>(json) }
  }
  if (!state.prompt)
    return yield* notFound(`The request at seq ${seq} was made by a release that did not store instructions and tools.`)

  const { model } = state.turn!.draft!
  const instructions = yield* Effect.forEach(state.prompt.instructions, read<Instruction>)
  const lowered = type === "context.built" && data.maxOutputTokens && { maxOutputTokens: data.maxOutputTokens }
  const settings = { ...(yield* read<Settings>(state.prompt.tools)), ...lowered }
  const history = yield* loadFiles(log.database, toModelMessages(asSent(state), model), settings.requestFileBytes)
  // Every part of it was read from JSON.
  return {
    seq,
    model,
    request: toRequest(session, instructions, settings, history) as object as PastRequest["request"],
  }
})
