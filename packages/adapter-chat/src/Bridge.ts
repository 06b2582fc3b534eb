import {
  type Channel,
  type ChannelArgs,
  defineChannel,
  type HeldConnection,
  type OutboundContext,
  POST,
} from "@evabus/channel"
import { invalid, type Principal, quote } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import { admit, applyHook, type Stored, unlessConflict } from "./Inbox.ts"
import type { ChatOptions, ChatUser } from "./Options.ts"
import type { Incoming, Link, Message, Part, Platform, Press } from "./Platform.ts"
import { plain, type Poster, say, sendFiles, showProgress } from "./Posting.ts"
import { BUTTON, press, showRequest, showResolution } from "./Requests.ts"

export interface ChatChannel<Target> extends Channel<Target> {
  /** Posts Markdown. With an actor's `ctx` each part is a step; a tool needs none, being on record itself. */
  post(this: void, target: Target, text: string, ctx?: Poster): Promise<void>
}

/** The target under which a channel hands its own messages to its `receive`, in order for each address. */
interface Inbox {
  readonly inbox: string
}

/** A message on whose speaker `allow` failed. That runs again from the inbox, where it delays no other address. */
interface AwaitingAllow {
  readonly awaitingAllow: Message
}

type Log = HeldConnection<unknown>["log"]

const OVER_BUDGET = "I have reached my spending limit. I will answer once there is room again."
const MODEL_IS_DOWN = "I cannot reach my model at the moment. I will keep trying for a while."

const identify = async (
  platform: string,
  { allow = "anyone" }: ChatOptions,
  user: ChatUser,
): Promise<Principal | undefined> => {
  const verdict = typeof allow === "function" ? await allow(user) : allow === "anyone" || allow.includes(user.id)
  if (!verdict) return undefined
  const name = user.displayName || user.name
  const principal: Principal = {
    ...(name && { name }),
    ...(verdict === true ? { id: `${platform}:${user.id}` } : verdict),
  }
  // `allow` may give any ID, so the principal also carries what is needed to ask `allow` again.
  const chatUser = {
    platform,
    id: user.id,
    ...(user.name && { name: user.name }),
    ...(user.displayName && { displayName: user.displayName }),
  }
  return { ...principal, attributes: { ...principal.attributes, chatUser } }
}

const isChatUser = Schema.is(
  Schema.Struct({
    platform: Schema.String,
    id: Schema.String,
    name: Schema.optionalKey(Schema.String),
    displayName: Schema.optionalKey(Schema.String),
  }),
)

/** Asks `allow` again about a principal that it gave. One that the project's own code has named stays as it is. */
const reauthorize = async (own: string, options: ChatOptions, earlier: Principal): Promise<Principal | undefined> => {
  const chatUser: unknown = earlier.attributes?.["chatUser"]
  if (!isChatUser(chatUser) || chatUser.platform !== own) return earlier
  const { platform, ...user } = chatUser
  const found = await identify(platform, options, user)
  // The name and the time zone may have come from the user's profile, which `allow` does not see.
  const [name, timeZone] = [earlier.name, earlier.attributes?.["timeZone"]]
  return (
    found && { ...(name && { name }), ...found, attributes: { ...(timeZone && { timeZone }), ...found.attributes } }
  )
}

/** The first of the channel's agents that has a session at `address`. */
const agentAt = async (args: ChannelArgs<unknown>, address: string): Promise<string | undefined> => {
  for (const agent of args.describe().agents) if (await args.with({ agent }).resolveSession(address)) return agent
  return undefined
}

/** Makes a channel of a platform. A message costs one commit; commands, files and replies are the subscriber's work. */
export const bridge = <Target>(platform: Platform<Target>, options: ChatOptions): ChatChannel<Target> => {
  const { path = `/${platform.name}`, agents, turnPolicy, retry, uploadPolicy, progress = true } = options
  const { webhook, connect } = platform
  if (!webhook && options.path !== undefined)
    throw invalid(`This ${platform.name} has no webhook, so it takes no path.`)

  const reply = async (part: Part, ctx: OutboundContext<unknown, Target | Inbox>): Promise<void> =>
    // A target here comes from `approvals`, and `addressOf` checks it.
    say(platform, ctx.address ?? platform.addressOf(ctx.target as Target), part, ctx)

  /** `args` act for the message's speaker. */
  const store = async (args: ChannelArgs<unknown>, message: Message): Promise<void> => {
    const { address, id, user, text, files, prefixes, isOverheard, isUnderOwnPost = false } = message
    const isEmpty = ({ text: words }: Pick<Stored, "text">): boolean => words === "" && files.length === 0 && !prefixes
    if (args.describe().agent === undefined || isEmpty(message)) return
    const agent = await agentAt(args, address)
    if (isOverheard && !isUnderOwnPost && agent === undefined) return

    const heard = { text, files, prefixes, user, agent, messageId: id, needsThreadStart: isUnderOwnPost && !agent }
    const stored = await applyHook(options, args, address, heard).catch((): Stored => ({ ...heard, awaitsHook: true }))
    if (!stored || isEmpty(stored)) return
    const { principal } = args
    const sent = args.to(channel, { inbox: address }).send(JSON.stringify(stored), { id, principal })
    // The session is made now, so that the thread's next message finds it. Slack tells of one message twice, in two forms.
    const made = stored.awaitsHook ? undefined : args.with({ agent: stored.agent }).from(address).id()
    await Promise.all([sent.catch(unlessConflict), made])
  }

  const postpone = async (args: ChannelArgs<unknown>, message: Message): Promise<void> => {
    const stored: AwaitingAllow = { awaitingAllow: message }
    const sender = { id: `allow:${message.id}`, principal: { id: `${platform.name}:${message.user.id}` } }
    await args.to(channel, { inbox: message.address }).send(JSON.stringify(stored), sender).catch(unlessConflict)
  }

  /** Gives the reason if it is refused. */
  const take = async (args: ChannelArgs<unknown>, event: Message | Press, log?: Log): Promise<string | undefined> => {
    let principal: Principal | undefined
    try {
      principal = await identify(platform.name, options, event.user)
    } catch {
      if ("button" in event) return "That did not work. Please try again."
      await postpone(args, event)
      return undefined
    }
    if (!principal) {
      if ("button" in event || !event.isOverheard) log?.info(`allow does not let in the user ${quote(event.user.id)}.`)
      return "You may not use this bot."
    }
    if (!("button" in event)) {
      // A tenant that is being deleted takes no message, and the platform must not bring it again afterwards.
      await store(args.with({ principal }), event).catch(unlessConflict)
      return undefined
    }
    const refusal = BUTTON.test(event.button) ? await press(args, event, principal) : undefined
    // The press is settled either way, and a notice that fails is not worth its being sent again.
    if (refusal && !event.respond) await say(platform, event.address, plain(refusal), {}).catch(() => {})
    return refusal
  }

  const accept = async (args: ChannelArgs<unknown>, event: Incoming, log?: Log): Promise<Response> => {
    if (event === undefined || event instanceof Response) return event ?? new Response()
    const refusal = await take(args, event, log)
    return event.respond?.(refusal) ?? new Response()
  }

  const hold = async (run: (link: Link) => Promise<void>, held: HeldConnection<unknown>): Promise<void> => {
    const { handle, signal, cursor, log } = held
    const failed = new AbortController()
    let last: Promise<Response | undefined> = Promise.resolve(undefined)
    const link: Link = {
      cursor,
      signal: AbortSignal.any([signal, failed.signal]),
      async accept(read) {
        last = last.then(() => handle(async (args) => accept(args, await read(), log)))
        last.catch((error: unknown) => failed.abort(error))
        return (await last) ?? new Response()
      },
    }
    await run(link).finally(() => last)
  }

  const showsProgress = progress && (platform.typing !== undefined || platform.react !== undefined)
  const channel: Channel<Target | Inbox> = defineChannel<unknown, Target | Inbox>({
    auth: webhook?.auth,
    routes: webhook ? [POST<unknown>(path, async (request, args) => accept(args, await webhook.read(request)))] : [],
    ...(connect && { connect: (connection) => hold(connect, connection) }),
    ...(showsProgress && { progress: (ctx) => showProgress(platform, ctx) }),
    deliver: ({ text }, ctx) => reply(plain(text), ctx),
    events: {
      // A wait for the project's own rate is no fault, and comes with every busy minute.
      "model.waiting": ({ reason }, ctx) =>
        reason === "rate" ? undefined : reply(plain(reason === "budget" ? OVER_BUDGET : MODEL_IS_DOWN), ctx),
      "input.requested": (request, ctx) => reply(showRequest(request, ctx), ctx),
      "input.resolved": (resolution, ctx) => reply(plain(showResolution(resolution)), ctx),
      "action.result": (result, ctx) => sendFiles(platform, result, ctx),
    },
    async receive({ message, target, id }, args) {
      if (Predicate.hasProperty(target, "inbox")) {
        const stored: Stored | AwaitingAllow = JSON.parse(message)
        if (!("awaitingAllow" in stored))
          return admit(platform, options, args, { address: String(target.inbox), id, message: stored })
        const principal = await identify(platform.name, options, stored.awaitingAllow.user)
        return principal && store(args.with({ principal }), stored.awaitingAllow).catch(unlessConflict)
      }
      const address = platform.addressOf(target)
      if (args.describe().agent === undefined) return say(platform, address, plain(message), args)
      await args.from(address).send(message, { id })
    },
    reauthorize: (principal) => reauthorize(platform.name, options, principal),
    fetchFile: platform.fetchFile,
    agents,
    turnPolicy,
    retry,
    uploadPolicy,
  })

  const post: ChatChannel<Target>["post"] = async (target, text, ctx = {}) => {
    if (typeof text !== "string") throw invalid("post takes a target and text.")
    await say(platform, platform.addressOf(target), plain(text), ctx)
  }
  // Only this file sends to an inbox.
  return Object.assign(channel as Channel<Target>, { post })
}
