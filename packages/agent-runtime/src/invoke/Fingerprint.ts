import { decodeJson } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import { derivedId } from "../journal/Entry.ts"
import type { Request } from "./Request.ts"

type Identifiable = Pick<Request, "topic" | "key" | "json" | "note">

const sortKeys = (_: string, value: unknown): unknown =>
  Predicate.isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value

/** Groups the calls that have no name. A handler's own names may be any text, so this one starts with a control character. */
export const addressOf = ({ topic, key = "" }: Identifiable): string => `\u0002${topic} ${key}`

/** The same for calls that ask the same thing, whatever the order of their input's fields. */
export const fingerprintOf = (request: Identifiable): string =>
  derivedId(addressOf(request), JSON.stringify(decodeJson(request.json), sortKeys), request.note.replyTo ?? "")
