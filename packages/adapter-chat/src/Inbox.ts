import type { ActorContext } from "@evabus/agent-runtime"
import type { ChannelArgs } from "@evabus/channel"
import { asGiven, EvaError, ifGiven, invalid, isEvaError, parseFields, type Principal, quote } from "@evabus/core"
import { untrusted } from "@evabus/session"
import type { ChatOptions, ChatUser } from "./Options.ts"
import type { Message, Platform, Profile } from "./Platform.ts"
import { plain, PLATFORM_ID, say } from "./Posting.ts"

/** A message between the platform's acknowledgement and its session. */
export interface Stored extends Pick<Message, "text" | "files" | "prefixes"> {
  readonly agent?: string | undefined
  readonly messageId?: string
  readonly user?: ChatUser
  /** The session begins under a post of the bot's, which the model has not seen. */
  readonly needsThreadStart?: boolean
  /** `inbound` failed on it, and so runs again from the inbox, where a failure is retried and at last a dead letter. */
  readonly awaitsHook?: boolean
}

type Args = ChannelArgs<unknown> & Pick<ActorContext, "step">

/** Reaches the bot where a platform delivers only commands, as in Telegram's groups. */
const ASK = /^\/ask(?:\s+|$)/iu

export const unlessConflict = (error: unknown): void => {
  if (!isEvaError(error) || error.kind !== "conflict") throw error
}

/** The message as `inbound` leaves it, or null if that drops it. */
export const applyHook = async (
  { inbound }: ChatOptions,
  args: ChannelArgs<unknown>,
  address: string,
  stored: Stored,
): Promise<Stored | null> => {
  const { principal } = args
  const choice = await inbound?.({ text: stored.text, address, user: stored.user ?? principal, principal })
  if (choice === false) return null
  const { text = stored.text, agent = stored.agent } = parseFields("What inbound returned", choice ?? {}, {
    text: ifGiven((given: string) => {
      if (typeof given !== "string") throw invalid("inbound must return text as a string.")
      return given
    }),
    agent: asGiven<string | undefined>,
  })
  return { ...stored, text, agent: args.with({ agent }).describe().agent }
}

/** Asks the platform for what its message left out. The message counts without it. */
const lookUp = async <Target>(
  { profileOf, threadStart }: Platform<Target>,
  { step, principal }: Args,
  address: string,
  { user, needsThreadStart }: Stored,
): Promise<Profile & { start?: string | undefined }> => {
  const needsName = profileOf && user && principal.name === undefined
  if (!needsName && !needsThreadStart) return {}
  const ask = async (): ReturnType<typeof lookUp> => ({
    ...(needsName && (await profileOf(user.id).catch(() => undefined))),
    start: needsThreadStart ? await threadStart?.(address).catch(() => undefined) : undefined,
  })
  return step("look up", ask, { idempotent: true })
}

const send = async (
  args: ChannelArgs<unknown>,
  address: string,
  { text, files }: Stored,
  options: { id: string; principal: Principal },
): Promise<unknown> => {
  const session = args.from(address)
  if (files.length === 0) return session.send(text, options)
  try {
    return await session.send([...(text === "" ? [] : [{ type: "text" as const, text }]), ...files], options)
  } catch (thrown) {
    const error = EvaError.from(thrown)
    if (error.retryable) throw error
    // The words still count, and the model can say what became of the rest.
    const names = files.map(({ name }) => quote(name ?? "a file")).join(", ")
    return session.send(`${text}\n\n[Not attached: ${names}. ${error.message}]`.trim(), options).catch(unlessConflict)
  }
}

/** A stored message becomes a command, the answer to the question that waits, or else a message to the session. */
export const admit = async <Target>(
  platform: Platform<Target>,
  options: ChatOptions,
  given: Args,
  { address, id, message }: { address: string; id: string; message: Stored },
): Promise<void> => {
  const { step } = given
  const stored = message.awaitsHook
    ? await step("inbound", () => applyHook(options, given, address, message), { idempotent: true })
    : message
  if (!stored) return
  const args = given.with({ agent: stored.agent })
  const text = stored.text.replace(ASK, "")

  const isEmpty = text === "" && stored.files.length === 0
  for (const line of [
    ...(stored.prefixes ?? [""]).map((prefix) => prefix + stored.text),
    ...(isEmpty ? ["/help"] : []),
  ]) {
    const ran = await args.command(address, line, { step })
    if (ran) return say(platform, address, plain(ran.reply), given)
  }

  const session = args.from(address)
  const find = async (): Promise<string | undefined> =>
    (await session.waiting()).find(({ kind }) => kind === "question")?.requestId
  // On record, since after a crash the question would be gone and the answer would start a turn as well.
  const requestId = text === "" ? undefined : await step("question", find, { idempotent: true })
  const isAnswer =
    requestId !== undefined && (await session.answer({ requestId, answer: text }).then(() => true, unlessConflict))
  if (isAnswer && stored.files.length === 0) return

  const { name, timeZone, start } = await lookUp(platform, given, address, stored)
  const quoted = start ? `${untrusted("This is a reply under the following post of yours.", start)}\n\n` : ""
  await send(
    args,
    address,
    { ...stored, text: quoted + text },
    {
      id: platform.react && stored.messageId ? PLATFORM_ID + stored.messageId : id,
      principal: {
        ...args.principal,
        ...(name && { name }),
        ...(timeZone && { attributes: { timeZone, ...args.principal.attributes } }),
      },
    },
  )
}
