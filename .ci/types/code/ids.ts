// IDs come back branded, and one kind does not pass for another.
import type { DeadLetterId, Event, EventId, RequestId, RunId, SessionId, TokenId } from "evabus"
import { typeOf } from "../Exact.ts"
import { eva } from "./shop.ts"

const receipt = await eva.publish({ topic: "/a" })
const { requestId } = await eva.invoke({ target: { agent: "counter" } })
const session = await eva.sessions.create()
const [run, letter] = [(await eva.runs.list()).items[0]!, (await eva.deadLetters()).items[0]!]
const [token, waiting] = [(await eva.tokens.list())[0]!, (await eva.approvals.list()).items[0]!]

typeOf(receipt.id).is<EventId>()
typeOf(requestId).is<RequestId>()
typeOf(session.id).is<SessionId>()
typeOf(run.id).is<RunId>()
typeOf(letter.id).is<DeadLetterId>()
typeOf(token.id).is<TokenId>()

await eva.trace(receipt.id)
await eva.cancel(requestId)
await eva.retryDeadLetter(run.id)
await eva.approvals.answer({ sessionId: waiting.sessionId, requestId: waiting.requestId, decision: "allow" })

// Text from a URL or a database fits any kind.
declare const text: string
eva.sessions.open(text)
await eva.runs.cancel("fulfil:1")
// So does an event's key, which may well be an ID.
declare const event: Event
eva.sessions.open(event.key!)

// error: IdOf<"RequestId">
await eva.cancel(receipt.id)
// error: IdOf<"SessionId">
eva.sessions.open(requestId)
// error: IdOf<"EventId">
await eva.trace(session.id)
// error: IdOf<"RunId">
await eva.runs.cancel(requestId)
// error: IdOf<"TokenId">
await eva.tokens.revoke(letter.id)
// error: IdOf<"InputRequestId">
await session.answer({ requestId, decision: "allow" })
// error: IdOf<"NoteId">
await eva.memory.delete(session.id)
