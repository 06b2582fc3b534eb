import { type Generation, oneOf } from "@evabus/agent-runtime"
import {
  asGiven,
  attempt,
  bus,
  type Continuing,
  denied,
  EvaError,
  type InputAnswer,
  type InputRequest,
  invalid,
  notFound,
  parseFields,
  type Principal,
  quote,
  type SessionEvent,
  type SessionState,
} from "@evabus/core"
import type { Log } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { awaitEvent, storedState } from "../Stored.ts"
import type { Access } from "./Access.ts"
import { approvalOf, type Directory, type SessionRow } from "./Directory.ts"
import { expectMayContinue, isOwner } from "./Requests.ts"
import type { SessionWriter } from "./SessionWriter.ts"

type Result<A> = Effect.Effect<A, EvaError>

interface Services {
  readonly log: Log
  readonly generation: Generation["Service"]
  readonly access: Access
  readonly directory: Directory
  readonly writer: SessionWriter
}

const parseAnswer = ({ intake }: Generation["Service"], request: InputAnswer & Continuing): InputAnswer => {
  const { requestId, decision, answer } = parseFields("An answer", request, {
    continuationToken: asGiven,
    requestId: asGiven,
    decision: asGiven,
    answer: asGiven,
  })
  if (typeof requestId !== "string") throw invalid("requestId must be the one in input.requested.")
  if ((decision === undefined) === (answer === undefined))
    throw invalid("Give decision for an approval, or answer for a question.")
  if (decision !== undefined) oneOf("decision", decision, ["allow", "deny"])
  else if (typeof answer !== "string") throw invalid("answer must be text.")
  else intake.json("The answer", answer)
  return request
}

/** Whether the request exists is told only to one who could answer it. */
const admitAnswer = (
  access: Access,
  { principal, isApprover }: { readonly principal: Principal; readonly isApprover: boolean },
  row: SessionRow,
  asked: InputRequest | undefined,
  request: InputAnswer & Continuing,
): void => {
  const isDecision = request.decision !== undefined
  if (isDecision && !isApprover) throw denied("Only the operator and this agent's approvers may answer an approval.")
  // A session that an event began has no owner to ask, so its approvers stand in.
  if (!isDecision && !(isApprover && row.summary.owner === bus.id)) expectMayContinue(access, principal, row, request)
  if (!asked) throw notFound(`This session has no request ${quote(request.requestId)}.`)
  if (asked.kind === "approval" && !isDecision) throw invalid(`This is an approval. Give decision: "allow" or "deny".`)
  if (asked.kind === "question" && isDecision) throw invalid("This is a question. Give an answer.")
}

/** Throws unless the event that settled a request says what this answer does. */
const expectSettledAs = ({ requestId, decision, answer }: InputAnswer, { type, data }: SessionEvent): void => {
  const outcome = type === "input.resolved" ? data : undefined
  if (outcome?.decision === decision && outcome?.answer === answer) return
  const message = `${requestId} was settled otherwise: ${outcome?.decision ?? "answered"}, by ${outcome?.by}.`
  const settled = { ...(outcome?.decision && { decision: outcome.decision }), by: outcome?.by ?? "eva" }
  throw new EvaError({ kind: "conflict", message, context: { settled } })
}

/** Takes a person's answer to an approval or a question. */
export class Answers {
  readonly #services: Services

  constructor(services: Services) {
    this.#services = services
  }

  answer(
    principal: Principal,
    id: string,
    request: InputAnswer & Continuing,
    messageId?: string,
  ): Result<{ readonly seq: number }> {
    return Effect.gen({ self: this }, function* () {
      const { log, generation, access, directory, writer } = this.#services
      const { requestId, decision, answer } = yield* attempt(() => parseAnswer(generation, request))
      const row = yield* directory.find(principal, id)
      const { state, seq } = yield* storedState(log, id)
      const asked = state.requests.find((each) => each.requestId === requestId)
      const { home, isApprover } = yield* this.#whoAnswers(principal, row, state, asked, request)
      yield* attempt(() => admitAnswer(access, { principal, isApprover }, row, asked, request))
      yield* attempt(() => writer.expectReleased())

      if (!asked?.resolution) {
        const resolution = {
          requestId: asked?.via?.requestId ?? requestId,
          decision,
          answer,
          messageId,
          by: principal.id,
        }
        yield* writer.control(principal, home, { _tag: "Answer", resolution })
      }
      const settles = ({ type, data }: SessionEvent): boolean =>
        type === "input.resolved" && data.requestId === requestId
      const settled = yield* awaitEvent(log, id, asked?.resolution ? 0 : seq, settles)
      yield* attempt(() => expectSettledAs(request, settled))
      return { seq: settled.seq }
    })
  }

  /** Whether `principal` may allow or deny an approval that this session has asked for. */
  mayDecide(principal: Principal, row: SessionRow, asked: InputRequest): Result<boolean> {
    return Effect.map(this.#whoAnswers(principal, row, {}, asked, {}), ({ isApprover }) => isApprover)
  }

  /** The session in which a request is answered, and whether `principal` is among its approvers. */
  #whoAnswers(
    principal: Principal,
    row: SessionRow,
    state: Pick<SessionState, "parent">,
    asked: InputRequest | undefined,
    request: Continuing,
  ): Result<{ readonly home: SessionRow; readonly isApprover: boolean }> {
    return Effect.gen({ self: this }, function* () {
      const { log, access, directory } = this.#services
      // A subagent's request is answered in its own session, by its own approvers.
      const home = asked?.via ? yield* directory.find(principal, asked.via.sessionId) : row
      let { key } = home.summary
      key ??= (asked?.via ? (yield* storedState(log, asked.via.sessionId)).state : state).parent?.root?.key
      const about = asked && approvalOf({ ...home.summary, ...(key !== undefined && { key }) }, asked)
      const isOwn = isOwner(principal, row, request)
      return { home, isApprover: access.mayApprove(principal, home.summary.agent, isOwn, about) }
    })
  }
}
