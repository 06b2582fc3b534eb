import { invalid, parseFields } from "@evabus/core"
import * as Context from "effect/Context"

/** How long a browser may keep the answer to a preflight. */
export const PREFLIGHT_SECONDS = 600

/** The origins whose pages may call the HTTP API, beside the server's own. */
export const UserOrigins = Context.Reference<ReadonlyArray<string>>("evabus/UserOrigins", { defaultValue: () => [] })

export interface Cors {
  /** Each as a browser sends it, such as `https://app.example`. Their pages act with their visitors' cookies. */
  readonly origins: ReadonlyArray<string>
}

export const isOriginList = (origins: unknown): origins is ReadonlyArray<string> =>
  Array.isArray(origins) && origins.every((each) => each !== "null" && URL.parse(each)?.origin === each)

export const parseCors = (cors: Cors): ReadonlyArray<string> =>
  parseFields("cors", Array.isArray(cors) ? { origins: undefined } : cors, {
    origins(origins: unknown) {
      if (isOriginList(origins)) return origins
      throw invalid(
        `cors must be like { origins: ["https://app.example"] }, with no path and no slash at the end. ` +
          `There is no "*", since any site could then act with its visitors' cookies.`,
      )
    },
  }).origins

interface Provenance {
  readonly method: string
  /** The name and port that the request was sent to. */
  readonly host: string
  readonly origin: string | undefined
  /** The header `Sec-Fetch-Site`. */
  readonly site: string | undefined
}

/** The origin of the page that sent a request, if that is not the server's own. */
export const foreignOrigin = ({ method, host, origin, site }: Provenance): string | undefined => {
  // No page can set this header, and it holds behind a proxy that rewrites the Host.
  if (site === "same-origin") return undefined
  const isFromElsewhere = site === "cross-site" || site === "same-site"
  // A link or an image sends no Origin. It can change nothing, and its page cannot read the answer.
  if (origin === undefined) return isFromElsewhere && !/^(?:GET|HEAD)$/u.test(method) ? "null" : undefined
  return !isFromElsewhere && URL.parse(origin)?.host === host.toLowerCase() ? undefined : origin
}
