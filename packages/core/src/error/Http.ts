// Reading what came of an HTTP request.
import * as Predicate from "effect/Predicate"
import { type EvaError, isEvaError, unavailable } from "./EvaError.ts"

/** How far into a page browsers look for its `<meta charset>`. */
const SNIFFED_BYTES = 1024

const CHARSET = /charset\s*=\s*["']?([\w-]+)/iu
const META = /<meta[^>]+charset[^>]+>/iu

const byteOrderMarks = { "utf-8": "\xEF\xBB\xBF", "utf-16le": "\xFF\xFE", "utf-16be": "\xFE\xFF" }

/** A response as text. As in a browser, a byte order mark decides, then its type's charset, then a page's own. */
export const decodeBody = (body: Uint8Array, contentType: string): string => {
  const start = String.fromCodePoint(...body.subarray(0, SNIFFED_BYTES))
  const marked = Object.entries(byteOrderMarks).find(([, mark]) => start.startsWith(mark))?.[0]
  const meta = /html/iu.test(contentType) ? (META.exec(start)?.[0] ?? "") : ""
  // JSON has no charset: it is UTF-8, whatever its type says.
  const declared = /[/+]json\b/iu.test(contentType) ? undefined : CHARSET.exec(`${contentType} ${meta}`)?.[1]
  try {
    return new TextDecoder(marked ?? declared).decode(body)
  } catch {
    // As browsers do with a label that they do not know.
    return new TextDecoder().decode(body)
  }
}

const NEVER_SENT =
  /^(?:ECONNREFUSED|ENOTFOUND|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT|ERR_TLS_CERT_ALTNAME_INVALID)$|CERT|^UNABLE_TO_VERIFY/u

/** The error to report, if `error` or one of its causes shows that a request never ran. */
export const neverRan = (error: unknown): EvaError | undefined => {
  for (let each = error; each instanceof Error; each = each.cause) {
    if (isEvaError(each)) return each
    if (Predicate.hasProperty(each, "code") && NEVER_SENT.test(String(each.code)))
      return unavailable(`The server cannot be reached (${String(each.code)}).`)
  }
  return undefined
}
