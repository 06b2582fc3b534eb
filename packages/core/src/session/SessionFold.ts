import type { Usage } from "./Content.ts"
import { FOUND_TOOLS, moveOmissions } from "./Recovery.ts"
import type { Compaction, Message, Rewind, SessionData, SessionFact } from "./SessionEvent.ts"
import {
  type Call,
  emptySession,
  type FailedTurn,
  failedTurnOf,
  finalText,
  isClosed,
  type SessionState,
  type Turn,
  type UserMessage,
} from "./SessionState.ts"
import { addUsage } from "./Spending.ts"

/** A call that may start, with its count of starts begun afresh. */
const ALLOWED = { phase: "allowed", starts: 0 } as const

const withUsage = (state: SessionState, usage: Usage | undefined): SessionState =>
  usage ? { ...state, usage: addUsage(state.usage, usage) } : state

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

/** Takes a failed turn's messages out of the conversation, and corrects every index into it. */
const withoutFailedTurn = (state: SessionState, turn: FailedTurn): SessionState => {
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
  const rest = own
    ? withoutFailedTurn(state, own)
    : { ...state, uncertain: [...state.uncertain, ...(carried?.uncertain ?? [])] }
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
const takeFromQueue = (state: SessionState, count: number): SessionState => {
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

/** The state once a parked or idle session has work again. */
const asRunning = (state: SessionState): SessionState =>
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
      return takeFromQueue(asRunning({ ...state, turns: data.turn, turn }), data.messages.length)
    }
    case "turn.steered":
      return takeFromQueue(state, data.messages.length)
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
      return inTurn(withUsage(state, data.usage), ({ recovery: before, trialCompaction, cutOffAt: earlier }) => {
        const { recovery = before, cutOffAt = earlier } = data
        const stands = recovery?.reductions?.at(-1) === before?.reductions?.at(-1)
        return { draft: undefined, recovery, cutOffAt, trialCompaction: stands ? trialCompaction : undefined }
      })
    case "model.checked":
      return inTurn(withUsage(state, data.usage), ({ recovery }) => ({
        recovery: recovery && { ...recovery, check: "passed" },
      }))
    case "model.waiting": {
      const next = inTurn(state, () => ({ waiting: data }))
      return data.callId === undefined ? next : inCall(next, data.callId, () => ALLOWED)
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
      return data.decision === "allow" ? inCall(state, data.callId, () => ALLOWED) : state
    case "tool.started":
      return inCall(state, data.callId, ({ starts }) => ({ phase: "started", starts: starts + 1, parked: undefined }))
    case "tool.waiting": {
      const { callId, tool: _, ...parked } = data
      return inCall(state, callId, () => ({ phase: "waiting", parked }))
    }
    case "tool.woken":
      return asRunning(inCall(state, data.callId, () => ALLOWED))
    case "action.result": {
      const hasWaited = state.turn?.waiting?.callId === data.callId
      return asRunning(withResult(hasWaited ? inTurn(state, () => ({ waiting: undefined })) : state, data))
    }
    case "input.requested": {
      const next = { ...state, requests: [...state.requests, data] }
      return data.via ? next : inCall(next, data.callId, () => ({ phase: "waiting" }))
    }
    case "input.resolved": {
      const requests = state.requests.map((request) =>
        request.requestId === data.requestId ? { ...request, resolution: data } : request,
      )
      return asRunning({ ...state, requests })
    }
    case "authorization.required":
      return inCall(state, data.callId, () => ({
        phase: "waiting",
        authorization: { connection: data.connection, url: data.url },
      }))
    case "authorization.completed":
      return asRunning(inCall(state, data.callId, () => ({ ...ALLOWED, authorization: undefined })))
    case "subagent.called":
      return inCall({ ...state, children: [...state.children, data] }, data.callId, () => ({ phase: "waiting" }))
    case "subagent.completed": {
      const children = state.children.filter(({ sessionId }) => sessionId !== data.sessionId)
      return withUsage({ ...state, children }, data.usage)
    }
    case "context.compacted": {
      const { usage, trial, request: _, ...compaction } = data
      return withUsage(
        trial ? inTurn(state, () => ({ trialCompaction: compaction })) : compacted(state, compaction),
        usage,
      )
    }
    case "turn.completed":
      return { ...asRunning(withUsage(state, data.usage)), turn: undefined, failed: failedAfter(state, data) }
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
