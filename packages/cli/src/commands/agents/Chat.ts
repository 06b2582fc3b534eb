import { isUtf8 } from "node:buffer"
import { DEFAULT_MAX_BODY_BYTES } from "@evabus/api/wire"
import {
  type Eva,
  EvaError,
  invalid,
  isAnonymous,
  type MessageInput,
  openRequests,
  type Session,
  tooLarge,
} from "@evabus/core"
import { Conversation } from "../../Conversation.ts"
import { withDaemon } from "../../Daemon.ts"
import { readPart } from "../../Files.ts"
import type { Shared } from "../../Input.ts"
import { Keyboard } from "../../Keyboard.ts"
import { print } from "../../Output.ts"
import { ECHO_MILLIS } from "../../Signals.ts"
import { describeRequest, Transcript } from "../../Transcript.ts"

interface Input extends Shared {
  readonly agent: string | undefined
  readonly tenant: string | undefined
  readonly message: string | undefined
  readonly files: ReadonlyArray<string>
  readonly resume: string | undefined
  readonly continuationToken: string | undefined
}

const readPiped = async (): Promise<string> => {
  const chunks: Array<Buffer> = []
  let size = 0
  // With no encoding set, a stream gives buffers.
  for await (const chunk of process.stdin as AsyncIterable<Buffer>) {
    size += chunk.length
    if (size > DEFAULT_MAX_BODY_BYTES) throw tooLarge("The input", DEFAULT_MAX_BODY_BYTES)
    chunks.push(chunk)
  }
  const bytes = Buffer.concat(chunks)
  if (!isUtf8(bytes)) throw invalid("The input is not UTF-8 text.")
  return bytes.toString().trim()
}

/** A lone operand is the message where it cannot be an agent's name, or where the session already has an agent. */
const sortOperands = (input: Input): Input =>
  input.message === undefined && (input.resume !== undefined || /[^\w.:-]/u.test(input.agent ?? ""))
    ? { ...input, agent: undefined, message: input.agent }
    : input

const openSession = async (eva: Eva, { agent, tenant, resume, continuationToken }: Input): Promise<Session> => {
  if (resume === undefined) return eva.sessions.create({ agent, tenant })
  const session = eva.sessions.open(resume, continuationToken)
  const summary = await session.summary()
  if (tenant !== undefined && tenant !== summary.tenant) throw invalid("That session is not of that tenant.")
  if (agent !== undefined && agent !== summary.agent) throw invalid(`That session is with ${summary.agent}.`)
  return session
}

/** Throws unless the turn of a single message gave its answer. */
const expectAnswer = ({ ending, state }: Conversation, { id }: Session): void => {
  if (ending?.stopReason === "final") return
  if (ending?.error) throw new EvaError(ending.error)
  if (ending?.stopReason === "limit") {
    throw new EvaError({ kind: "resource_exhausted", message: "The turn reached one of the agent's limits." })
  }
  if (ending || state.status !== "parked") throw new EvaError({ kind: "cancelled", message: "Left with no answer." })
  const lines = openRequests(state).flatMap((request) => [
    ...describeRequest(request),
    `  eva approvals ${request.kind === "approval" ? "allow" : "answer"} ${id} ${request.requestId}`,
  ])
  throw new EvaError({ kind: "conflict", message: [`Session ${id} waits for a person.`, ...lines].join("\n") })
}

const chat = async (session: Session, { resume, json }: Input, message: MessageInput | undefined): Promise<void> => {
  const leave = new AbortController()
  const transcript = new Transcript(process.stderr)
  const keyboard = process.stdin.isTTY && !json ? new Keyboard(() => leave.abort()) : undefined
  const conversation = new Conversation(session, {
    transcript,
    keyboard,
    leaving: leave.signal,
    show: (event) => (json ? print(JSON.stringify(event)) : transcript.live(event)),
  })

  let isBusy = false
  let interruptedAt: number | undefined
  process.on("SIGINT", () => {
    if (performance.now() - (interruptedAt ?? -Infinity) < ECHO_MILLIS && !keyboard) return
    if (!isBusy || interruptedAt !== undefined) return leave.abort()
    interruptedAt = performance.now()
    session.cancel().catch((error: unknown) => transcript.note(EvaError.from(error).message))
  })
  const busy = (turn: Promise<void>): Promise<void> => {
    isBusy = true
    interruptedAt = undefined
    return turn.finally(() => (isBusy = false))
  }

  try {
    await conversation.catchUp(message === undefined ? (event) => transcript.replay(event) : undefined)
    if (message !== undefined) {
      await busy(conversation.send(message))
      return expectAnswer(conversation, session)
    }
    const { agent, status, queue } = conversation.state
    if (resume === undefined) transcript.note(`Talking to ${agent}. Ctrl-C cancels a turn, and Ctrl-D leaves.`)
    if (status !== "completed" && (status !== "idle" || queue.length > 0)) await busy(conversation.follow())
    while (keyboard && !leave.signal.aborted && conversation.state.status !== "completed") {
      await busy(conversation.send(await keyboard.message(leave.signal)))
    }
  } catch (error) {
    if (message !== undefined || !leave.signal.aborted) throw error
    process.stderr.write("\n")
  } finally {
    keyboard?.close()
    transcript.endLine()
    const { owner, status } = conversation.state
    const token = isAnonymous(owner) && !resume ? ` --continuation-token ${session.continuationToken}` : ""
    if (!json && status !== "completed") transcript.note(`To go on: eva chat --resume ${session.id}${token}`)
  }
}

export const run = async (given: Input): Promise<void> => {
  const input = sortOperands(given)
  if (input.continuationToken !== undefined && input.resume === undefined) {
    throw invalid("--continuation-token goes with --resume.")
  }
  const text = input.message ?? (process.stdin.isTTY ? undefined : await readPiped())
  const files = await Promise.all(input.files.map(readPart))
  const message = files.length > 0 ? [{ type: "text", text: text ?? "" } as const, ...files] : text
  if (files.length === 0 && (text?.trim() === "" || (text === undefined && input.json))) {
    throw invalid(`There is no message. Pipe one in, or give one: eva chat ${input.agent ?? "<agent>"} "Hello there".`)
  }
  await withDaemon(input.dir, async (eva) => chat(await openSession(eva, input), input, message))
}
