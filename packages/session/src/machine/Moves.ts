import {
  type Call,
  type CallResult,
  foldSession,
  inputOf,
  type InputRequest,
  InputRequestId,
  type InputResolution,
  type JsonObject,
  openRequests,
  type SessionData,
  type SessionFact,
  type SessionState,
  toNanos,
  toUsd,
  type TurnPolicy,
  type Usage,
} from "@evabus/core"
import { type Pause, type Ruling, takeable } from "./Inputs.ts"

export interface Settings {
  readonly turnPolicy: TurnPolicy
  /** When an approval that is asked now would expire. */
  readonly expiresAt: number | undefined
}

/** An idempotent tool that is cut off this often may be what kills the process, so a person is asked after all. */
const MAX_STARTS = 3

const denied = (reason: string): CallResult => ({ status: "denied", text: `The tool did not run. ${reason}` })

const CANCELLED: CallResult = { status: "cancelled", text: "The turn was cancelled before this tool gave a result." }

export const UNKNOWN: CallResult = {
  status: "unknown",
  text: "Outcome unknown: the tool was cut off, and may or may not have had its effect. Check before you call it again.",
}

const RUN_AGAIN =
  "Outcome unknown: this call was cut off, and may or may not have had its effect. Allow it to run it again."

/** Whether a run of this call may have had an effect that no result tells of. */
export const wasCutOff = ({ requests }: SessionState, { callId, phase, parked }: Call): boolean =>
  phase === "started" ||
  parked !== undefined ||
  requests.some((request) => request.callId === callId && request.outcomeUnknown && !request.via)

/** What one transition can do. Each move records events and folds them at once, so the next move sees their effect. */
export class Moves {
  state: SessionState
  readonly events: Array<SessionFact> = []
  readonly #settings: Settings

  constructor(state: SessionState, settings: Settings) {
    this.state = state
    this.#settings = settings
  }

  record(fact: SessionFact): void {
    this.events.push(fact)
    this.state = foldSession(this.state, fact)
  }

  /** The call of this step with that ID, if it is in one of `phases`. */
  callIn(callId: string, ...phases: Array<Call["phase"]>): Call | undefined {
    return this.state.turn?.calls.find((call) => call.callId === callId && phases.includes(call.phase))
  }

  /** Starts a turn with the first `count` queued messages, or steers the one under way with them. */
  take(count = takeable(this.state, this.#settings.turnPolicy)): void {
    const { queue, turn, turns } = this.state
    const messages = queue.slice(0, count).map(({ id }) => id)
    if (count === 0) return
    const sender = queue[0]!.principal?.id ?? null
    this.record(
      turn
        ? { type: "turn.steered", data: { messages, sender } }
        : { type: "turn.started", data: { turn: turns + 1, messages, sender } },
    )
  }

  complete(ending: Omit<SessionData["turn.completed"], "turn">): void {
    const { turns, turn, usage } = this.state
    const nanos = toNanos(usage.usd ?? 0) + toNanos(ending.usage?.usd ?? 0) - toNanos(turn?.usdBefore ?? 0)
    this.record({ type: "turn.completed", data: { turn: turns, ...ending, ...(nanos > 0 && { usd: toUsd(nanos) }) } })
  }

  /** Every call gets a result first, so the history that the next turn sends is always well paired. */
  cancel(): void {
    const { turn } = this.state
    if (!turn) return
    for (const { requestId, via } of openRequests(this.state)) {
      if (!via) this.record({ type: "input.resolved", data: { requestId, decision: "cancelled", by: "eva" } })
    }
    for (const call of turn.calls) {
      if (call.phase !== "done")
        this.finish(call, wasCutOff(this.state, call) && !call.parked?.repeatable ? UNKNOWN : CANCELLED)
    }
    this.complete({ stopReason: "cancelled" })
  }

  /** Queued messages get a cancelled turn, since their senders are owed an answer. */
  end(by: string, expired = false): void {
    this.cancel()
    this.take(this.state.queue.length)
    this.cancel()
    this.record({ type: "session.completed", data: { by, ...(expired && { expired }) } })
  }

  judge(judged: Call, ruling: Ruling | CallResult): void {
    if ("status" in ruling) return this.finish(judged, ruling)
    const { decision, reason, parsed, outcomeUnknown } = ruling
    const call = { ...judged, parsed }
    this.#requestPermission(call)
    if (decision === "ask") {
      const prompt = [reason || "This tool needs approval.", ...(outcomeUnknown ? [RUN_AGAIN] : [])].join(" ")
      return this.#ask(call, { kind: "approval", prompt, ...(outcomeUnknown && { outcomeUnknown }) })
    }
    this.#permit(call, { decision, by: "policy", ...(reason && { reason }) })
    if (decision === "deny") this.deny(call, reason ?? "Policy forbids it.")
  }

  /** A call that has started before was cut off, and goes to a person unless it is safe to run again. */
  start(call: Call, idempotent: boolean, resumes = false): void {
    const { callId, tool, parked } = call
    if (
      (call.phase === "allowed" && (!parked || parked.repeatable || resumes)) ||
      (idempotent && call.starts < MAX_STARTS)
    )
      return this.record({ type: "tool.started", data: { callId, tool } })
    this.#requestPermission(call)
    this.#ask(call, { kind: "approval", prompt: RUN_AGAIN, outcomeUnknown: true })
  }

  pause(call: Call, why: Pause): void {
    const { callId } = call
    if (why._tag === "Question")
      return this.#ask(call, { kind: "question", prompt: why.prompt, ...(why.options && { options: why.options }) })
    if (why._tag === "Workflows")
      return this.record({ type: "tool.waiting", data: { callId, tool: call.tool, ...why.wait } })
    if (why._tag === "Authorization")
      return this.record({ type: "authorization.required", data: { callId, connection: why.connection, url: why.url } })
    const { agent, sessionId, background } = why
    this.record({ type: "subagent.called", data: { callId, agent, sessionId, ...(background && { background }) } })
    if (background)
      this.finish(call, { status: "ok", text: `Started as ${sessionId}. Its answer will come as a message.` })
  }

  answer(resolution: InputResolution): void {
    const request = openRequests(this.state).find(({ requestId, via }) => requestId === resolution.requestId && !via)
    const call = request && this.callIn(request.callId, "waiting")
    if (!call) return
    this.record({ type: "input.resolved", data: resolution })
    const { decision, by } = resolution
    if (request.kind === "question") return this.finish(call, { status: "ok", output: resolution.answer ?? "" })
    this.#permit(call, { decision: decision === "allow" ? "allow" : "deny", by })
    if (decision !== "allow") this.deny(call, by === "eva" ? "Nobody approved it in time." : "A person said no.")
  }

  deny(call: Call, reason: string): void {
    this.finish(call, wasCutOff(this.state, call) ? UNKNOWN : denied(reason))
  }

  finish({ callId, tool }: Call, result: CallResult, values?: JsonObject, usage?: Usage): void {
    this.record({
      type: "action.result",
      data: { callId, tool, ...result, ...(values && { values }), ...(usage && { usage }) },
    })
  }

  #requestPermission({ callId, tool, parsed }: Call): void {
    this.record({
      type: "permission.requested",
      data: { callId, tool, ...(parsed !== undefined && { input: parsed }) },
    })
  }

  #permit({ callId, tool }: Call, ruling: Omit<SessionData["permission.resolved"], "callId" | "tool">): void {
    this.record({ type: "permission.resolved", data: { callId, tool, ...ruling } })
  }

  #ask(call: Call, request: Pick<InputRequest, "kind" | "prompt" | "options" | "outcomeUnknown">): void {
    const { callId, tool } = call
    const input = inputOf(call)
    const { expiresAt } = this.#settings
    const requestId = InputRequestId.make(`req_${this.state.requests.length + 1}`)
    const expiry = request.kind === "approval" && expiresAt !== undefined && { expiresAt }
    this.record({ type: "input.requested", data: { requestId, callId, tool, input, ...request, ...expiry } })
  }
}
