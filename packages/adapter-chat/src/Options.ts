import { expectFunction, missingPeer, oneOf, type Peer } from "@evabus/agent-runtime"
import { type ChannelOptions, required } from "@evabus/channel"
import { asGiven, EvaError, invalid, type Parsers, type Principal } from "@evabus/core"

export interface ChatUser {
  /** The platform's own ID. */
  readonly id: string
  readonly name?: string | undefined
  /** What they call themselves, where that is not `name`. */
  readonly displayName?: string | undefined
}

/** User IDs, or a function. One that returns a principal also says who the user is, and what roles they have. */
export type Allow =
  | "anyone"
  | ReadonlyArray<string>
  | ((user: ChatUser) => boolean | Principal | undefined | Promise<boolean | Principal | undefined>)

/** A message for the bot, from someone whom `allow` let in. */
export interface ChatMessage {
  readonly text: string
  /** The thread or chat. */
  readonly address: string
  readonly user: ChatUser
  readonly principal: Principal
}

/** `false` drops the message, and nothing leaves it as it is. `agent` is the channel's own, or one of its `agents`. */
export type InboundChoice = { readonly text?: string | undefined; readonly agent?: string | undefined } | false | void

export interface ChatOptions extends Pick<
  ChannelOptions<never, never>,
  "agents" | "turnPolicy" | "retry" | "uploadPolicy"
> {
  /** Where the webhook is served. Defaults to the platform's name, as in `/slack`. */
  readonly path?: string | undefined
  /**
   * Who may talk to the agent and press its buttons. The principal's `attributes.chatUser` holds the platform's name and the
   * user that `allow` was given.
   */
  readonly allow?: Allow | undefined
  /**
   * Runs before a message is stored, and before any command. If it or `allow` throws, the message is stored and the function is
   * retried. Each agent has its own session in a thread. Without a choice, a message goes to the first agent with a session
   * there, or else to the first agent.
   */
  readonly inbound?: ((message: ChatMessage) => InboundChoice | Promise<InboundChoice>) | undefined
  /** False shows no typing sign or reaction. */
  readonly progress?: boolean | undefined
}

/** The options that all platforms share. `defineChannel` checks those that are passed on to it. */
export const chatParsers: Parsers<ChatOptions> = {
  path: asGiven,
  allow(allow = "anyone") {
    const isList = Array.isArray(allow) && allow.every((id) => typeof id === "string")
    if (allow !== "anyone" && !isList && typeof allow !== "function")
      throw invalid(`allow must be a list of user IDs as strings, a function or "anyone".`)
  },
  inbound: (inbound) => expectFunction("inbound", inbound),
  progress: (progress = true) => oneOf("progress", progress, [true, false]),
  agents: asGiven,
  turnPolicy: asGiven,
  retry: asGiven,
  uploadPolicy: asGiven,
}

/** A secret that turns a way in on. If it is named but unset, as with a missing variable, that is an error. */
export const ifNamed =
  (options: object, option: string, platform: string) =>
  (given: string | undefined): string | undefined =>
    option in options ? required(`The ${option} of ${platform}`, given) : undefined

/** For a platform where any stranger can reach a bot. */
export const expectAllow = (name: string, { allow }: ChatOptions): void => {
  if (allow === undefined)
    throw invalid(`${name} needs allow, since anyone can find a bot there. List user IDs, or write "anyone".`)
}

export const expectPeer = (name: Peer, feature: string): void => {
  const message = missingPeer(name, feature)
  if (message !== undefined) throw new EvaError({ kind: "unsupported", message })
}

/** The `apiUrl` option, without a last slash. */
export const baseUrl = (option: string, url: string): string => {
  if (!/^https?:$/u.test(URL.parse(url)?.protocol ?? "")) throw invalid(`${option} is not an http or https URL.`)
  return url.replace(/\/$/u, "")
}
