import { decodeJson, instanceKey } from "@evabus/core"
import { canonicalJson } from "@evabus/scheduler"
import { derivedId } from "../journal/Entry.ts"
import type { Request } from "./Request.ts"

type Identifiable = Pick<Request, "topic" | "key" | "tenant" | "json" | "note">

/** Groups the calls that have no name. A handler's own names may be any text, so this one starts with a control character. */
export const addressOf = ({ topic, key = "", tenant }: Identifiable): string =>
  `\u0002${topic} ${instanceKey(tenant, key)}`

/** The same for calls that ask the same thing, whatever the order of their input's fields. */
export const fingerprintOf = (request: Identifiable): string =>
  derivedId(addressOf(request), canonicalJson(decodeJson(request.json)), request.note.replyTo ?? "")
