import type { ChannelOptions } from "@evabus/channel"
import { asGiven, EvaError, invalid, type Parsers, type Principal } from "@evabus/core"

export interface ChatUser {
  /** The platform's own ID. */
  readonly id: string
  readonly name?: string | undefined
}

/** User IDs, or a function. One that returns a principal also says who the user is, and what roles they have. */
export type Allow =
  | "anyone"
  | ReadonlyArray<string>
  | ((user: ChatUser) => boolean | Principal | undefined | Promise<boolean | Principal | undefined>)

export interface ChatOptions extends Pick<ChannelOptions<never, never>, "turnPolicy" | "retry" | "uploadPolicy"> {
  /** Where the webhook is served. Defaults to the platform's name, as in `/slack`. */
  readonly path?: string | undefined
  /** Who may talk to the agent and press its buttons. */
  readonly allow?: Allow | undefined
}

/** The options that all platforms share. `defineChannel` checks those that are passed on to it. */
export const chatParsers: Parsers<ChatOptions> = {
  path: asGiven,
  allow(allow = "anyone") {
    const isList = Array.isArray(allow) && allow.every((id) => typeof id === "string")
    if (allow !== "anyone" && !isList && typeof allow !== "function")
      throw invalid(`allow must be a list of user IDs as strings, a function or "anyone".`)
  },
  turnPolicy: asGiven,
  retry: asGiven,
  uploadPolicy: asGiven,
}

/** For a platform where any stranger can reach a bot. */
export const expectAllow = (name: string, { allow }: ChatOptions): void => {
  if (allow === undefined)
    throw invalid(`${name} needs allow, since anyone can find a bot there. List user IDs, or write "anyone".`)
}

export const expectInstalled = (name: string): void => {
  try {
    import.meta.resolve(name)
  } catch {
    throw new EvaError({ kind: "unsupported", message: `This channel needs ${name}. Run: npm install ${name}` })
  }
}

/** The `apiUrl` option, without a last slash. */
export const baseUrl = (option: string, url: string): string => {
  if (!/^https?:$/u.test(URL.parse(url)?.protocol ?? "")) throw invalid(`${option} is not an http or https URL.`)
  return url.replace(/\/$/u, "")
}
