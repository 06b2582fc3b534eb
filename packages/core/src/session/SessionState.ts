import { replyText, type Usage } from "./Content.ts"
import type { Json } from "../parse/Json.ts"
import { bus, type Principal } from "../identity/Principal.ts"
import { FOUND_TOOLS, moveOmissions, type Omissions, type Recovery } from "./Recovery.ts"
import type {
  CallResult,
  Compaction,
  InputRequest,
  InputResolution,
  JsonObject,
  Message,
  PromptIds,
  Rewind,
  SessionData,
  SessionFact,
  SessionOrigin,
  WorkflowWait,
} from "./SessionEvent.ts"
import { toNanos, toUsd } from "./Spending.ts"

export type UserMessage = SessionData["user.message"]

/** A tool call of the step under way. */
export interface Call {
  readonly callId: string
  readonly tool: string
  /** The model's arguments. */
  readonly input?: Json
  /** What `execute` will get, where the tool's schema makes that differ from `input`. */
  readonly parsed?: Json | undefined
  /** `waiting` is for a person, a sign-in, a subagent or a workflow. */
  readonly phase: "requested" | "allowed" | "started" | "waiting" | "done"
  /** How often it was started since it was last allowed. */
  readonly starts: number
  readonly authorization?: { readonly connection: string; readonly url: string } | undefined
  /** Set from a wait for workflows until the tool goes on. */
  readonly parked?: WorkflowWait | undefined
  readonly result?: CallResult
}

/** A turn that failed, and that the retry of a dead letter can take up again. */
export interface FailedTurn {
  /** The `seq` of each event that the turn had taken, and whose dead letter has not been retried. */
  readonly events: ReadonlyArray<number>
  /** Its part of `messages`, from this index up to `to`. */
  readonly from: number
  readonly to: number
  /** Set once the retry of one event has finished the turn. The retries of the other events get the same answer. */
  readonly answer?: Json | undefined
}

export interface Turn {
  readonly number: number
  readonly inputs: ReadonlyArray<UserMessage>
  /** The index in `messages` at which it begins. */
  readonly from: number
  /** For a retry: what is left of the failed turn that it goes on with. */
  readonly resumed?: Pick<FailedTurn, "events" | "answer">
  /** How many replies the model has given. */
  readonly steps: number
  /** How many tokens the session had used when it began. */
  readonly tokensBefore: number
  /** And what they had cost. */
  readonly usdBefore?: number | undefined
  /** The output limit, set by a budget, at which the step's last call was cut off. */
  readonly cutOffAt?: number | undefined
  /** Set from a failed model call until the step has its reply. */
  readonly recovery?: Recovery | undefined
  /** The summary that belongs to the last of `recovery.reductions`. */
  readonly trialCompaction?: Compaction | undefined
  /** Set from a wait for the provider or a budget until the step has its reply. */
  readonly waiting?: SessionData["model.waiting"] | undefined
  /** The reply that is streaming in. */
  readonly draft: { readonly model: string; readonly text: string; readonly reasoning: string } | undefined
  readonly calls: ReadonlyArray<Call>
}

export type SessionStatus = "idle" | "running" | "parked" | "completed"

/** All that is known of a session. It is the fold of its events, on the server and in every client alike. */
export interface SessionState extends SessionOrigin {
  readonly status: SessionStatus
  /** Its latest ending was for being idle. Its key has passed to the next session, even if a late message has opened it again. */
  readonly expired?: true | undefined
  /** The whole conversation, whatever was compacted. */
  readonly messages: ReadonlyArray<Message>
  readonly compaction?: Compaction | undefined
  /** What requests leave out, because the provider answered only without it. */
  readonly omitted?: Omissions | undefined
  readonly queue: ReadonlyArray<UserMessage>
  /** How many turns have started. */
  readonly turns: number
  readonly turn: Turn | undefined
  readonly failed: ReadonlyArray<FailedTurn>
  readonly requests: ReadonlyArray<InputRequest & { readonly resolution?: InputResolution }>
  /** Subagents at work. */
  readonly children: ReadonlyArray<SessionData["subagent.called"]>
  /** Its own and its subagents'. */
  readonly usage: Usage
  /** The provider's count for the first `messages` messages, with instructions and tools. */
  readonly measured?: { readonly tokens: number; readonly messages: number } | undefined
  /** Calls that were cut off. The same again goes to a person. */
  readonly uncertain: ReadonlyArray<Pick<Call, "tool" | "input">>
  /** The IDs of calls that a rewind took out of `messages`. An ID is a call's idempotency key, so none is used again. */
  readonly rewoundCalls?: ReadonlyArray<string>
  /** The values of `defineState`, by name. */
  readonly values: JsonObject
  /** Of its last request. */
  readonly prompt?: PromptIds | undefined
  /** What each `defineDynamic` last chose, and in which turn. */
  readonly choices: { readonly [slot: string]: { readonly name: string | null; readonly turn: number } }
}

export const emptySession: SessionState = {
  agent: "",
  owner: bus,
  status: "idle",
  messages: [],
  queue: [],
  turns: 0,
  turn: undefined,
  failed: [],
  requests: [],
  children: [],
  usage: { input: 0, output: 0 },
  uncertain: [],
  values: {},
  choices: {},
}

const spend = (state: SessionState, usage: Usage | undefined): SessionState =>
  usage ? { ...state, usage: addUsage(state.usage, usage) } : state

export const addUsage = (total: Usage, more: Usage): Usage => {
  const sum = { ...total, input: total.input + more.input, output: total.output + more.output }
  for (const part of ["cacheRead", "cacheWrite", "reasoning"] as const) {
    if (more[part]) sum[part] = (total[part] ?? 0) + more[part]
  }
  if (more.usd) sum.usd = toUsd(toNanos(total.usd ?? 0) + toNanos(more.usd))
  return sum
}

const inTurn = (state: SessionState, change: (turn: Turn) => Partial<Turn>): SessionState =>
  state.turn ? { ...state, turn: { ...state.turn, ...change(state.turn) } } : state

const inCall = (state: SessionState, callId: string, change: (call: Call) => Partial<Call>): SessionState =>
  inTurn(state, ({ calls }) => ({
    calls: calls.map((call) => (call.callId === callId ? { ...call, ...change(call) } : call)),
  }))

/** The list of messages of the `SessionFold` that is adding an event. Nobody else has seen it, so it may grow in place. */
let unshared: Array<Message> | undefined

/** For a long conversation, `concat` is several times as fast as a spread, which copies the list again to grow it. */
const withMessages = ({ messages }: SessionState, more: ReadonlyArray<Message>): Array<Message> =>
  messages === unshared ? (unshared.push(...more), unshared) : messages.concat(more)

const toMessage = (
  { owner }: SessionState,
  { text, content, principal: { id, name } = owner }: UserMessage,
): Message => ({
  role: "user",
  content: content ?? [{ type: "text", text }],
  ...(id !== owner.id && { speaker: { id, ...(name !== undefined && { name }) } }),
})

/** Whom the turn under way acts for. A turn takes the messages of one sender only, with one set of roles. */
export const speakerOf = ({ turn, owner }: SessionState): Principal => turn?.inputs[0]?.principal ?? owner

/** The failed turn that a retry of the event at `seq` goes on with. */
export const failedTurnOf = ({ failed }: SessionState, seq: number | undefined): FailedTurn | undefined =>
  failed.find(({ events }) => events.some((each) => each === seq))

/** Takes a failed turn's messages out of the conversation, and corrects every index into it. */
const without = (state: SessionState, turn: FailedTurn): SessionState => {
  const { messages, failed, compaction, omitted } = state
  const moved = (index: number): number =>
    index <= turn.from ? index : Math.max(turn.from, index - turn.to + turn.from)
  return {
    ...state,
    messages: messages.toSpliced(turn.from, turn.to - turn.from),
    failed: failed.flatMap((each) => (each === turn ? [] : [{ ...each, from: moved(each.from), to: moved(each.to) }])),
    // The last turn is put back where it was, so a summary of its first steps still stands.
    compaction:
      compaction && turn.to < messages.length ? { ...compaction, keptFrom: moved(compaction.keptFrom) } : compaction,
    omitted:
      omitted && moveOmissions(omitted, (index) => (index >= turn.from && index < turn.to ? undefined : moved(index))),
    measured: undefined,
  }
}

/**
 * Makes the turn under way go on with a failed one. The failed turn's messages move to the end of the conversation, so
 * the model sees the request once, followed by every result that it already had.
 */
const resume = (state: SessionState, message: UserMessage): SessionState => {
  const seq = message.event?.seq
  const own = failedTurnOf(state, seq)
  const carried = own ? undefined : message.retry?.carried
  const { events = [], answer } = own ?? carried ?? {}
  const rest = own ? without(state, own) : { ...state, uncertain: [...state.uncertain, ...(carried?.uncertain ?? [])] }
  const work = own ? state.messages.slice(own.from, own.to) : (carried?.messages ?? [])
  const hasMovedOn = work.length > 0 && state.messages.slice(own?.to).some(({ role }) => role === "assistant")
  const before = hasMovedOn ? [...rest.messages, toMessage(state, message)] : rest.messages
  // A failed turn ends with a reply only if the output limit cut that reply off.
  const kept = work.at(-1)?.role === "assistant" ? work.slice(0, -1) : work
  return inTurn({ ...rest, messages: [...before, ...kept] }, () => ({
    from: before.length,
    resumed: { events: events.filter((each) => each !== seq), answer },
  }))
}

/** Makes the turn that is starting go on from an earlier point of the conversation. */
const rewind = (state: SessionState, { keep, restored = [], compaction, omitted, values }: Rewind): SessionState => {
  const messages = [...state.messages.slice(0, keep), ...restored]
  const dropped = state.messages
    .slice(messages.length)
    .flatMap((message) => (message.role === "tool" ? message.results.map(({ callId }) => callId) : []))
  const rewoundCalls = [...(state.rewoundCalls ?? []), ...dropped]
  const next = { ...state, messages, compaction, omitted, values, rewoundCalls, measured: undefined }
  return inTurn(next, () => ({ from: messages.length }))
}

/** Moves messages from the queue into the turn and the conversation. */
const take = (state: SessionState, count: number): SessionState => {
  const taken = state.queue.slice(0, count)
  const [first] = taken
  const rewound = first?.rewind?.turns === state.turns - 1 ? rewind(state, first.rewind) : state
  const start = first?.retry ? resume(state, first) : rewound
  const said = taken.filter(({ retry, compact }) => !retry && !compact).map((message) => toMessage(state, message))
  const next = { ...start, queue: state.queue.slice(count), messages: withMessages(start, said) }
  return inTurn(next, ({ inputs }) => ({ inputs: [...inputs, ...taken] }))
}

/** The failed turns, once the turn under way has ended in this way. */
const failedAfter = (
  state: SessionState,
  { stopReason, error, output }: SessionData["turn.completed"],
): SessionState["failed"] => {
  const { turn, failed, messages } = state
  if (!turn) return failed
  const own = error ? turn.inputs.flatMap(({ event }) => event?.seq ?? []) : []
  const events = [...own, ...(turn.resumed?.events ?? [])]
  if (events.length === 0) return failed
  // An event that was sent to the agent twice belongs to the later turn.
  const others = failed
    .map((each) => ({ ...each, events: each.events.filter((seq) => !events.includes(seq)) }))
    .filter((each) => each.events.length > 0)
  const answer = stopReason !== "final" ? turn.resumed?.answer : output === undefined ? finalText(state) : output
  const to = messages.length
  // With an answer there is nothing to go on from, so no message need move again.
  return [...others, answer === undefined ? { events, from: turn.from, to } : { events, from: to, to, answer }]
}

/** Once every call has its result, they join the conversation together, in the order of the calls. */
const withResult = (
  state: SessionState,
  { callId, tool, values, usage, ...result }: SessionData["action.result"],
): SessionState => {
  const cutOff = result.status === "unknown" ? (state.turn?.calls.filter((call) => call.callId === callId) ?? []) : []
  const next = {
    ...inCall(state, callId, () => ({ phase: "done", result, authorization: undefined, parked: undefined })),
    ...(values && { values: { ...state.values, ...values } }),
    ...(usage && { usage: addUsage(state.usage, usage) }),
    ...(cutOff.length > 0 && { uncertain: [...state.uncertain, ...cutOff.map(({ input }) => ({ tool, input }))] }),
  }
  const calls = next.turn?.calls ?? []
  const results = calls.flatMap(({ parsed, ...call }) =>
    call.result
      ? [{ ...call.result, callId: call.callId, tool: call.tool, ...(parsed !== undefined && { parsed }) }]
      : [],
  )
  if (calls.length === 0 || results.length < calls.length) return next
  return inTurn({ ...next, messages: withMessages(next, [{ role: "tool", results }]) }, () => ({ calls: [] }))
}

/** Omissions that lie behind the summary no longer matter. */
const compacted = (state: SessionState, compaction: Compaction): SessionState => ({
  ...state,
  compaction,
  measured: undefined,
  omitted: state.omitted && moveOmissions(state.omitted, (index) => (index < compaction.keptFrom ? undefined : index)),
})

/** Ends a step's recovery once the model has answered. Later requests leave out what that request did. */
const recovered = (state: SessionState): SessionState => {
  const { recovery, trialCompaction, waiting, cutOffAt } = state.turn ?? {}
  if (!recovery && !waiting && !cutOffAt) return state
  let next = inTurn(state, () => ({
    recovery: undefined,
    trialCompaction: undefined,
    waiting: undefined,
    cutOffAt: undefined,
  }))
  if (recovery?.omitted) {
    const { foundTools, ...omitted } = recovery.omitted
    next = { ...next, omitted, ...(foundTools && { values: { ...state.values, [FOUND_TOOLS]: [] } }) }
  }
  return trialCompaction ? compacted(next, trialCompaction) : next
}

/** Whether the session has ended for good. It then gives only a cancelled turn to a message that slipped in. */
export const isClosed = ({ status, expired }: SessionState): boolean => status === "completed" && !expired

const awake = (state: SessionState): SessionState =>
  state.turn && state.status !== "running" && !isClosed(state) ? { ...state, status: "running" } : state

/** The reducer: the session after one more event. An event of a type that it does not know changes nothing. */
export const foldSession = (state: SessionState, { type, data }: SessionFact): SessionState => {
  switch (type) {
    case "session.created": {
      const { fork, ...origin } = data
      const inherited = fork && {
        messages: fork.messages,
        compaction: fork.compaction,
        omitted: fork.omitted,
        values: fork.values,
        uncertain: fork.uncertain,
        turns: fork.turn,
      }
      return { ...emptySession, ...origin, ...inherited }
    }
    // A message is the one event that senders append themselves. It touches only the end of the queue, so the result
    // is the same wherever it falls among the events that the session was recording at that moment.
    case "user.message":
      return { ...state, queue: [...state.queue, data] }
    case "turn.started": {
      const [from, tokensBefore] = [state.messages.length, state.usage.input + state.usage.output]
      const usdBefore = state.usage.usd
      const turn = {
        number: data.turn,
        inputs: [],
        from,
        steps: 0,
        tokensBefore,
        usdBefore,
        draft: undefined,
        calls: [],
      }
      return take(awake({ ...state, turns: data.turn, turn }), data.messages.length)
    }
    case "turn.steered":
      return take(state, data.messages.length)
    case "context.built": {
      const chosen = Object.entries(data.choices ?? {}).map(
        ([slot, name]) => [slot, { name, turn: state.turns }] as const,
      )
      const next =
        chosen.length > 0 ? { ...state, choices: { ...state.choices, ...Object.fromEntries(chosen) } } : state
      return inTurn(data.prompt ? { ...next, prompt: data.prompt } : next, () => ({
        draft: { model: data.model, text: "", reasoning: "" },
      }))
    }
    case "model.delta":
      return inTurn(state, ({ draft }) => ({ draft: draft && { ...draft, text: draft.text + data.text } }))
    case "reasoning.delta":
      return inTurn(state, ({ draft }) => ({ draft: draft && { ...draft, reasoning: draft.reasoning + data.text } }))
    case "model.retried":
      return inTurn(spend(state, data.usage), ({ recovery: before, trialCompaction, cutOffAt: earlier }) => {
        const { recovery = before, cutOffAt = earlier } = data
        const stands = recovery?.reductions?.at(-1) === before?.reductions?.at(-1)
        return { draft: undefined, recovery, cutOffAt, trialCompaction: stands ? trialCompaction : undefined }
      })
    case "model.checked":
      return inTurn(spend(state, data.usage), ({ recovery }) => ({
        recovery: recovery && { ...recovery, check: "passed" },
      }))
    case "model.waiting": {
      const next = inTurn(state, () => ({ waiting: data }))
      return data.callId === undefined ? next : inCall(next, data.callId, () => ({ phase: "allowed", starts: 0 }))
    }
    case "message.completed": {
      const content = data.content ?? [{ type: "text", text: data.text }]
      const messages = withMessages(state, [{ role: "assistant", model: state.turn?.draft?.model ?? "", content }])
      const measured = { tokens: data.usage.input + data.usage.output, messages: messages.length }
      const next = { ...recovered(state), messages, measured, usage: addUsage(state.usage, data.usage) }
      return inTurn(next, ({ steps }) => ({ steps: steps + 1, draft: undefined }))
    }
    case "actions.requested":
      return inTurn(state, () => ({ calls: data.calls.map((call) => ({ ...call, phase: "requested", starts: 0 })) }))
    case "permission.requested":
      return inCall(state, data.callId, () => ({ parsed: data.input, parked: undefined }))
    case "permission.resolved":
      return data.decision === "allow" ? inCall(state, data.callId, () => ({ phase: "allowed", starts: 0 })) : state
    case "tool.started":
      return inCall(state, data.callId, ({ starts }) => ({ phase: "started", starts: starts + 1, parked: undefined }))
    case "tool.waiting": {
      const { callId, tool: _, ...parked } = data
      return inCall(state, callId, () => ({ phase: "waiting", parked }))
    }
    case "tool.woken":
      return awake(inCall(state, data.callId, () => ({ phase: "allowed", starts: 0 })))
    case "action.result": {
      const hasWaited = state.turn?.waiting?.callId === data.callId
      return awake(withResult(hasWaited ? inTurn(state, () => ({ waiting: undefined })) : state, data))
    }
    case "input.requested": {
      const next = { ...state, requests: [...state.requests, data] }
      return data.via ? next : inCall(next, data.callId, () => ({ phase: "waiting" }))
    }
    case "input.resolved": {
      const requests = state.requests.map((request) =>
        request.requestId === data.requestId ? { ...request, resolution: data } : request,
      )
      return awake({ ...state, requests })
    }
    case "authorization.required":
      return inCall(state, data.callId, () => ({
        phase: "waiting",
        authorization: { connection: data.connection, url: data.url },
      }))
    case "authorization.completed":
      return awake(inCall(state, data.callId, () => ({ phase: "allowed", starts: 0, authorization: undefined })))
    case "subagent.called":
      return inCall({ ...state, children: [...state.children, data] }, data.callId, () => ({ phase: "waiting" }))
    case "subagent.completed": {
      const children = state.children.filter(({ sessionId }) => sessionId !== data.sessionId)
      return { ...state, children, usage: addUsage(state.usage, data.usage) }
    }
    case "context.compacted": {
      const { usage, trial, request: _, ...compaction } = data
      return spend(trial ? inTurn(state, () => ({ trialCompaction: compaction })) : compacted(state, compaction), usage)
    }
    case "turn.completed":
      return { ...awake(spend(state, data.usage)), turn: undefined, failed: failedAfter(state, data) }
    case "session.waiting":
      return { ...state, status: data.reason }
    case "session.completed":
      return { ...state, status: "completed", expired: data.expired }
    default:
      return state
  }
}

/** Folds a session's stored events. `foldSession` copies the queue or the conversation for each message, and this does not. */
export class SessionFold {
  /** The state so far, with an empty `queue`. */
  #state: SessionState
  #conversation: Array<Message> | undefined
  readonly #messages: Array<UserMessage> = []
  #taken = 0

  constructor(start: SessionState = emptySession) {
    this.#state = start
  }

  get turn(): Turn | undefined {
    return this.#state.turn
  }

  add(fact: SessionFact): void {
    if (fact.type === "user.message") return void this.#messages.push(fact.data)
    const count = fact.type === "turn.started" || fact.type === "turn.steered" ? fact.data.messages.length : 0
    const queue = this.#messages.slice(this.#taken, this.#taken + count)
    this.#taken += queue.length
    if (this.#state.messages !== this.#conversation) {
      this.#conversation = [...this.#state.messages]
      this.#state = { ...this.#state, messages: this.#conversation }
    }
    unshared = this.#conversation
    try {
      this.#state = foldSession(count > 0 ? { ...this.#state, queue } : this.#state, fact)
    } finally {
      unshared = undefined
    }
  }

  state(): SessionState {
    this.#conversation = undefined
    return { ...this.#state, queue: this.#messages.slice(this.#taken) }
  }
}

/** What a call's `execute` gets, as JSON. Before the call has reached the gate, this is the model's arguments. */
export const inputOf = ({ input = null, parsed = input }: Pick<Call, "input" | "parsed">): Json => parsed

/** The approvals and questions that wait for an answer. */
export const openRequests = ({ requests }: SessionState): Array<InputRequest> =>
  requests.filter(({ resolution }) => !resolution)

/** The text of the model's latest reply, if that is the last thing in the conversation. */
export const finalText = ({ messages }: SessionState): string => {
  const last = messages.at(-1)
  return last?.role === "assistant" ? replyText(last.content) : ""
}
