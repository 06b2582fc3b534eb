import { type ActorContext, derivedId } from "@evabus/agent-runtime"
import { type Channel, type ChannelArgs, defineChannel, type OutboundContext, POST } from "@evabus/channel"
import { EvaError, invalid, isEvaError, type Principal, quote } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import type { ChatOptions, ChatUser } from "./Options.ts"
import type { Attempt, Message, Part, Platform } from "./Platform.ts"
import { BUTTON, press, showRequest, showResolution } from "./Requests.ts"
import { split } from "./Text.ts"

/** Usually an actor's context. */
type Poster = Partial<Pick<ActorContext, "step" | "signal">>

export interface ChatChannel<Target> extends Channel<Target> {
  /** Posts text as it stands. With an actor's `ctx` each part is a step; a tool needs none, being on record itself. */
  post(this: void, target: Target, text: string, ctx?: Poster): Promise<void>
}

/** The target under which a channel hands its own webhook's messages to its `receive`, in order for each address. */
interface Inbox {
  readonly inbox: string
}

type Content = Pick<Message, "text" | "files">
type Args = ChannelArgs<unknown> & Pick<ActorContext, "step">

const MODEL_IS_DOWN = "I cannot reach my model at the moment. I will keep trying for a while."

const plain = (text: string): Part => ({ text, verbatim: false, buttons: [] })

const unlessConflict = (error: unknown): void => {
  if (!isEvaError(error) || error.kind !== "conflict") throw error
}

const identify = async (
  platform: string,
  { allow = "anyone" }: ChatOptions,
  user: ChatUser,
): Promise<Principal | undefined> => {
  const verdict = typeof allow === "function" ? await allow(user) : allow === "anyone" || allow.includes(user.id)
  return verdict === true ? { id: `${platform}:${user.id}` } : verdict || undefined
}

/** A stored message becomes the answer to the question that waits, or else a message to the session. */
const admit = async (args: Args, address: string, { text, files }: Content, id: string): Promise<void> => {
  const session = args.from(address)
  const find = async (): Promise<string | undefined> =>
    (await session.waiting()).find(({ kind }) => kind === "question")?.requestId
  // On record, since after a crash the question would be gone and the answer would start a turn as well.
  const requestId = text === "" ? undefined : await args.step("question", find, { idempotent: true })
  const isAnswer =
    requestId !== undefined && (await session.answer({ requestId, answer: text }).then(() => true, unlessConflict))
  if (files.length === 0) {
    if (!isAnswer) await session.send(text, { id })
    return
  }

  try {
    await session.send([...(text === "" ? [] : [{ type: "text" as const, text }]), ...files], { id })
  } catch (thrown) {
    const error = EvaError.from(thrown)
    if (error.retryable) throw error
    // The words still count, and the model can say what became of the rest.
    const names = files.map(({ name }) => quote(name ?? "a file")).join(", ")
    await session.send(`${text}\n\n[Not attached: ${names}. ${error.message}]`.trim(), { id }).catch(unlessConflict)
  }
}

/** Makes a channel of a platform. A webhook costs one commit; files are fetched and replies posted by the subscriber. */
export const bridge = <Target>(platform: Platform<Target>, options: ChatOptions): ChatChannel<Target> => {
  const { path = `/${platform.name}`, turnPolicy, retry, uploadPolicy } = options

  const say = async (address: string, { text, verbatim, buttons }: Part, { step, signal }: Poster): Promise<void> => {
    // Platforms refuse a message that is only white space.
    const parts = split(text, platform.maxCharacters, platform.sizeOf).filter((part) => part.trim() !== "")
    for (const [index, part] of parts.entries()) {
      const shown = { text: part, verbatim, buttons: index === parts.length - 1 ? buttons : [] }
      const post = (attempt: Attempt): Promise<void> => platform.post(address, shown, attempt)
      await (step ? step(`post to ${derivedId(address).slice(0, 8)}, part ${index + 1}`, post) : post({ signal }))
    }
  }

  const reply = async (part: Part, ctx: OutboundContext<unknown, Target | Inbox>): Promise<void> =>
    // A target here comes from `approvals`, and `addressOf` checks it.
    say(ctx.address ?? platform.addressOf(ctx.target as Target), part, ctx)

  const store = async (args: ChannelArgs<unknown>, message: Message, principal: Principal): Promise<void> => {
    const { address, id, text, files, isOverheard } = message
    if (args.describe().agent === undefined || (text === "" && files.length === 0)) return
    if (isOverheard && !(await args.resolveSession(address, { tenant: principal.tenant }))) return
    const stored = args.to(channel, { inbox: address }).send(JSON.stringify({ text, files }), { id, principal })
    // The session is made now, so that the thread's next message finds it. Slack tells of one message twice, in two forms.
    await Promise.all([stored.catch(unlessConflict), args.from(address).id({ principal })])
  }

  const webhook = POST<unknown>(path, async (request, args) => {
    const event = await platform.read(request)
    if (event === undefined || event instanceof Response) return event ?? new Response()
    const principal = await identify(platform.name, options, event.user)
    let refusal = principal ? undefined : "You may not use this bot."
    if (principal && !("button" in event)) await store(args, event, principal)
    else if (principal && "button" in event && BUTTON.test(event.button)) refusal = await press(args, event, principal)
    if (event.respond) return event.respond(refusal)
    // The press is settled either way, and a notice that fails is not worth its being sent again.
    if (principal && refusal) await say(event.address, plain(refusal), {}).catch(() => {})
    return new Response()
  })

  const channel: Channel<Target | Inbox> = defineChannel<unknown, Target | Inbox>({
    auth: platform.auth,
    routes: [webhook],
    deliver: ({ text }, ctx) => reply(plain(text), ctx),
    events: {
      // A wait for the project's own rate is no fault, and comes with every busy minute.
      "model.waiting": ({ reason }, ctx) => (reason === "rate" ? undefined : reply(plain(MODEL_IS_DOWN), ctx)),
      "input.requested": (request, ctx) => reply(showRequest(request, ctx), ctx),
      "input.resolved": (resolution, ctx) => reply(plain(showResolution(resolution)), ctx),
    },
    async receive({ message, target, id }, args) {
      if (Predicate.hasProperty(target, "inbox")) return admit(args, String(target.inbox), JSON.parse(message), id)
      const address = platform.addressOf(target)
      if (args.describe().agent === undefined) return say(address, plain(message), args)
      await args.from(address).send(message, { id })
    },
    fetchFile: platform.fetchFile,
    turnPolicy,
    retry,
    uploadPolicy,
  })

  const post: ChatChannel<Target>["post"] = async (target, text, ctx = {}) => {
    if (typeof text !== "string") throw invalid("post takes a target and text.")
    await say(platform.addressOf(target), plain(text), ctx)
  }
  // Only this file sends to an inbox.
  return Object.assign(channel as Channel<Target>, { post })
}
