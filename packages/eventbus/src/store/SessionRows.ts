import { SESSION_TOPICS, type SessionEventType } from "@evabus/core"

// A turn is some fifteen events, and a slow reply is hundreds, each mostly the same words as the last. So a session's
// event is stored in a shorthand. Each row stands alone, and reads back byte for byte. Both tables below are part of the
// store's format.

/** The letter for each type. */
const LETTERS = new Map<string, string>(
  Object.entries({
    "session.created": "A",
    "user.message": "B",
    "turn.started": "C",
    "turn.steered": "D",
    "context.built": "E",
    "model.delta": "F",
    "reasoning.delta": "G",
    "model.retried": "H",
    "message.completed": "I",
    "actions.requested": "J",
    "permission.requested": "K",
    "permission.resolved": "L",
    "tool.started": "M",
    "action.result": "N",
    "input.requested": "O",
    "input.resolved": "P",
    "turn.completed": "Q",
    "session.waiting": "R",
  } satisfies Partial<Record<SessionEventType, string>>),
)
/** For the rarer types, which stay spelt out. */
const NO_TYPE = "Z"

/** `/eva/session/support/model.delta` is stored as `Fsupport`. */
export const shortTopic = (topic: string): string => {
  const rest = topic.slice(SESSION_TOPICS.length)
  const slash = rest.indexOf("/")
  const letter = slash > 0 && LETTERS.get(rest.slice(slash + 1))
  return letter ? letter + rest.slice(0, slash) : NO_TYPE + rest
}

/** Every other topic starts with a slash, which sorts before the letters. */
const IS_SHORT_SQL = "topic >= 'A'"

/** What format 1 stored has stayed as it was, with its topic in full. */
export const IN_SESSION_SQL = `CASE WHEN ${IS_SHORT_SQL} THEN TRUE
  ELSE substr(topic, 1, ${SESSION_TOPICS.length}) = '${SESSION_TOPICS}' END`

const typeCases = Array.from(LETTERS, ([type, letter]) => `WHEN '${letter}' THEN '/${type}'`).join(" ")

/** Undoes `shortTopic`. In SQL, so that a query can filter by topic. */
export const FULL_TOPIC_SQL = `CASE WHEN ${IS_SHORT_SQL}
  THEN '${SESSION_TOPICS}' || substr(topic, 2) || CASE substr(topic, 1, 1) ${typeCases} ELSE '' END ELSE topic END`

/** Each is stored as one control character, which JSON text never holds. Of two that start alike, the longer is first. */
const PHRASES = [
  '{"text":"","content":[{"type":"tool-call","id":"',
  '{"text":"',
  '{"id":"',
  '{"turn":',
  '{"model":"',
  '{"calls":[{"callId":"',
  '{"callId":"',
  '{"reason":"idle"}',
  '","text":"',
  '","content":[{"type":"',
  '","name":"',
  '","arguments":"',
  '","tool":"',
  '","input":',
  '","messages":',
  '","decision":"allow","by":"policy"}',
  '","status":"ok","output":',
  '","usage":{"input":',
  '"}],"usage":{"input":',
  ',"messages":["',
  ',"tokens":',
  ',"output":',
  ',"cacheRead":',
  ',"reasoning":',
  ',"stopReason":"final"}',
]

/** From 2 to 31, without those that JSON allows as white space. The PostgreSQL adapter escapes 0 and 1. */
const MARKS = Array.from({ length: 30 }, (_, index) => String.fromCharCode(index + 2)).filter(
  (mark) => !"\t\n\r".includes(mark),
)

const replacer = (from: ReadonlyArray<string>, to: ReadonlyArray<string>): ((text: string) => string) => {
  const table = new Map(PHRASES.map((_, index) => [from[index]!, to[index]!]))
  const pattern = new RegExp(Array.from(table.keys(), (text) => text.replace(/[[\]{}]/gu, "\\$&")).join("|"), "gu")
  return (text) => text.replace(pattern, (found) => table.get(found)!)
}

export const shortPayload: (json: string) => string = replacer(PHRASES, MARKS)
export const fullPayload: (stored: string) => string = replacer(MARKS, PHRASES)
