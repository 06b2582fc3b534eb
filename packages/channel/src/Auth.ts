import { listOf } from "@evabus/agent-runtime"
import { parseUser } from "@evabus/auth"
import { EvaError, invalid, type Principal } from "@evabus/core"
import * as Context from "effect/Context"

/** One way to tell who is calling: their principal, or nothing, to let the next one try. It may read the body. */
export type Authenticator = ((request: Request) => Principal | Nobody | Promise<Principal | Nobody>) & {
  /** What a refusal offers in `WWW-Authenticate`. */
  readonly challenge?: string
}

type Nobody = undefined | null | false

/** Tried in order. A request that none of them knows is refused. */
export type Auth = Authenticator | ReadonlyArray<Authenticator>

/** Who may use the session API, beside the holders of evabus's own tokens. */
export const UserAuth = Context.Reference<ReadonlyArray<Authenticator>>("evabus/UserAuth", { defaultValue: () => [] })

export const parseAuth = (auth: Auth | undefined): Array<Authenticator> => {
  const list = listOf(auth)
  if (list.length > 0 && list.every((each) => typeof each === "function")) return list
  throw invalid(
    "auth is required: bearer(), basic(), jwt(), a signature or a function. To let anyone in, write none().",
  )
}

export const credentials = (request: Request, scheme: "bearer" | "basic"): string | undefined => {
  const [, given, value] = /^(\w+) +(\S+)$/u.exec(request.headers.get("authorization") ?? "") ?? []
  return given?.toLowerCase() === scheme ? value : undefined
}

/** The first principal that `auth` finds. An authenticator that throws finds nobody, and its error goes to `warn`. */
export const authenticate = async (
  auth: ReadonlyArray<Authenticator>,
  request: Request,
  warn: (message: string) => void,
): Promise<Principal | undefined> => {
  for (const authenticator of auth) {
    try {
      const principal = await authenticator(request.clone())
      if (principal) return parseUser(principal)
    } catch (error) {
      warn(`An auth function failed: ${EvaError.from(error).message}`)
    }
  }
  return undefined
}

export const challengesOf = (auth: ReadonlyArray<Pick<Authenticator, "challenge">>): string =>
  [...new Set(auth.flatMap(({ challenge }) => challenge ?? []))].join(", ") || "Custom"
