import { type ActorContext, derivedId } from "@evabus/agent-runtime"
import type { OutboundContext, ProgressContext } from "@evabus/channel"
import { type EvaError, isEvaError, quote, type SessionData } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import { setTimeout as sleep } from "node:timers/promises"
import { withoutTables } from "./Markdown.ts"
import type { Attempt, Part, Platform } from "./Platform.ts"
import { split } from "./Text.ts"

/** Usually an actor's context. */
export type Poster = Partial<Pick<ActorContext, "step" | "signal">>

/** Starts the ID of a session's message where the rest is the platform's own ID, which `react` needs. */
export const PLATFORM_ID = "chat:"

const TOO_LARGE = 413

export const plain = (text: string): Part => ({ text, verbatim: false, buttons: [] })

/** Posts a part in as many pieces as the platform needs, each as a step. */
export const say = async <Target>(
  platform: Platform<Target>,
  address: string,
  { text, verbatim, buttons }: Part,
  { step, signal }: Poster,
): Promise<void> => {
  const pieces = split(verbatim || platform.hasTables ? text : withoutTables(text), {
    max: platform.maxCharacters,
    size: (piece) => platform.sizeOf?.({ text: piece, verbatim, buttons }) ?? piece.length,
    isMarkdown: !verbatim,
    // Platforms refuse a message that is only white space.
  }).filter((piece) => piece.trim() !== "")
  for (const [index, piece] of pieces.entries()) {
    const shown = { text: piece, verbatim, buttons: index === pieces.length - 1 ? buttons : [] }
    const post = (attempt: Attempt): Promise<void> => platform.post(address, shown, attempt)
    await (step ? step(`post to ${derivedId(address).slice(0, 8)}, part ${index + 1}`, post) : post({ signal }))
  }
}

const cannotBePosted = ({ kind, context }: EvaError): boolean =>
  kind === "unsupported" || context?.["status"] === TOO_LARGE

/** Posts the files of a tool's result whose output has `sendToUser: true`. The chat is told of any that cannot be. */
export const sendFiles = async <Target>(
  platform: Platform<Target>,
  { output, files = [] }: SessionData["action.result"],
  ctx: OutboundContext<unknown, unknown>,
): Promise<void> => {
  const { address } = ctx
  if (address === undefined || !Predicate.hasProperty(output, "sendToUser") || output["sendToUser"] !== true) return
  const notes: Array<string> = []
  for (const [index, { id, mediaType, name = "file" }] of files.entries()) {
    const [{ upload }, bytes] = [platform, await ctx.file(id)]
    const isSent =
      upload &&
      (await ctx.step(`file ${index + 1}`, (attempt) =>
        upload(address, { name, mediaType, bytes }, attempt).then(
          () => true,
          (error: unknown) => (isEvaError(error) && cannotBePosted(error) ? false : Promise.reject(error)),
        ),
      ))
    if (!isSent) notes.push(`The file ${quote(name)} cannot be posted here.`)
  }
  await say(platform, address, plain(notes.join("\n")), ctx)
}

/** Shows the platform's sign of work until `signal` aborts. */
export const showProgress = async <Target>(
  { typing, react }: Platform<Target>,
  { address, messages, signal }: ProgressContext,
): Promise<void> => {
  const message = messages.findLast((id) => id.startsWith(PLATFORM_ID))?.slice(PLATFORM_ID.length)
  if (react && message !== undefined) {
    const ended = new Promise((resolve) => signal.addEventListener("abort", resolve))
    const undo = signal.aborted ? undefined : await react(address, message)
    if (undo) await ended.then(undo)
  }
  if (!typing) return
  while (!signal.aborted) {
    await typing.send(address, signal)
    await sleep(typing.everyMillis, undefined, { signal })
  }
}
