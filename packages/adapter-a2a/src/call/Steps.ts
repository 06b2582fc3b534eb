import type { Message, Part, Task } from "@a2a-js/sdk"
import type { Client } from "@a2a-js/sdk/client"
import { derivedId } from "@evabus/agent-runtime"
import { decodeJson, EvaError, isEvaError, resultText, type SessionData } from "@evabus/core"
import type { Log } from "@evabus/eventbus"
import type { Executor } from "@evabus/scheduler"
import { readBlob, storedEvents, Suspension, type ToolContext, type TurnContext } from "@evabus/session"
import type { Login } from "@evabus/toolbox"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import { filePart, textPart } from "../Parts.ts"
import { errors, isInterrupted, isTerminal, protocol } from "../Sdk.ts"
import { type Address, connect } from "./Client.ts"
import { type Progress, SEND, type Send, type TaskRef, WAIT, type Wait } from "./Driver.ts"
import { needsHistory, ofMessage, ofTask, refOf, statusId } from "./Outcome.ts"

const { Role, TaskState } = protocol

/** The pause between two looks at a task is a fifth of its age, within these bounds. */
const MIN_PAUSE_MILLIS = 200
const MAX_PAUSE_MILLIS = 30_000
const READ_MILLIS = 60_000
/** An agent that makes no task does all its work before it answers. Node's `fetch` waits no longer than this. */
const MAX_SEND_MILLIS = 5 * 60_000
const PAGE_SIZE = 100
const MAX_PAGES = 10
const MAX_HISTORY = 1000
/** How far the remote agent's clock may be behind. */
const CLOCK_SKEW_MILLIS = 10 * 60_000

/** The session value that holds when the last message arrived, from which the timeout counts. */
const SENT_AT = "eva.a2a.sentAt"

export interface Settings extends Address {
  readonly timeoutMillis: number
}

export interface Caller extends Settings {
  readonly log: Log
  readonly executor: Executor["Service"]
  loginOf(this: void, turn: Pick<TurnContext, "principal" | "tenant">): Login
}

/** What a remote agent's session has recorded. */
interface Recorded {
  turn: Pick<TurnContext, "principal" | "tenant">
  request: SessionData["user.message"]
  /** How many messages have arrived. */
  delivered: number
  /** How many runs have begun to send the next one. */
  tries: number
  /** When the first of those began. */
  since: number
  /** The task, while it may be at work. */
  task: TaskRef | undefined
}

const readRecord = async ({ log, executor }: Caller, sessionId: string): Promise<Recorded | undefined> => {
  const wanted = new Set(["session.created", "user.message", "action.result", "tool.started"])
  const stored = Stream.filter(storedEvents(log, sessionId, 0, false), ({ type }) => wanted.has(type))
  const [created, message, ...events] = await executor.run(Effect.andThen(log.synced, Stream.runCollect(stored)))
  if (created?.type !== "session.created" || message?.type !== "user.message") return undefined
  const turn = { principal: message.data.principal ?? created.data.owner, tenant: created.data.tenant }
  const record: Recorded = { turn, request: message.data, delivered: 0, tries: 0, since: message.time, task: undefined }
  for (const { type, data, time } of events) {
    if (type === "tool.started" && data.tool === SEND && record.tries++ === 0) record.since = time
    if (type !== "action.result" || data.status !== "ok" || (data.tool !== SEND && data.tool !== WAIT)) continue
    const progress = decodeJson<Progress>(resultText(data))
    if (progress.next !== "sign-in") record.task = "task" in progress ? progress.task : undefined
    if (data.tool !== SEND || "mayHaveArrived" in progress) continue
    if (progress.next === "sign-in") record.tries--
    else Object.assign(record, { tries: 0, delivered: record.delivered + 1 })
  }
  return record
}

/** Whether trying again may help. `unauthenticated` is the failure of `getToken`, and not the agent's refusal. */
const isPassing = (error: unknown): boolean =>
  isEvaError(error)
    ? error.kind === "unauthenticated" || (error.retryable && error.kind !== "internal")
    : errors.isJsonRpcError(error) && error.envelopeCode === errors.A2A_ERROR_CODE.INTERNAL_ERROR

const clients = new WeakMap<Login, Client>()

/** A client that is kept until a request through it fails, or `isFresh` asks for the card again. */
const withClient = async <A>(
  address: Address,
  login: Login,
  { signal, isFresh = false }: { readonly signal: AbortSignal; readonly isFresh?: boolean },
  work: (client: Client) => Promise<A>,
): Promise<A> => {
  try {
    const client =
      (!isFresh && clients.get(login)) || (await connect(address, login.fetch, briefly(signal).signal)).client
    clients.set(login, client)
    return await work(client)
  } catch (error) {
    clients.delete(login)
    throw error
  }
}

const briefly = (signal: AbortSignal, millis = READ_MILLIS): { signal: AbortSignal } => ({
  signal: AbortSignal.any([signal, AbortSignal.timeout(millis)]),
})

const getTask = (client: Client, { id }: TaskRef, signal: AbortSignal, historyLength: number): Promise<Task> =>
  client.getTask({ tenant: "", id, historyLength }, briefly(signal))

const holds = ({ history }: Task, id: string): boolean => history.some(({ messageId }) => messageId === id)

/** The task that a first message began, by the agent's list of tasks. */
const findTask = async (
  client: Client,
  messageId: string,
  since: number,
  signal: AbortSignal,
): Promise<Task | "none" | "unknown"> => {
  let pageToken = ""
  for (let page = 0; page < MAX_PAGES; page++) {
    const query = { pageToken, pageSize: PAGE_SIZE, historyLength: MAX_HISTORY }
    const listed = await client
      .listTasks(protocol.ListTasksRequest.fromJSON(query), briefly(signal))
      .catch((error: unknown) => (isEvaError(error) && isPassing(error) ? Promise.reject(error) : undefined))
    if (!listed) return "unknown"
    const found = listed.tasks.find((task) => holds(task, messageId))
    if (found) return found
    // The list has the most recently changed first.
    const recent = listed.tasks.filter(
      ({ status }) => !(Date.parse(status?.timestamp ?? "") < since - CLOCK_SKEW_MILLIS),
    )
    if (recent.some(({ history }) => history.length === 0)) return "unknown"
    if (recent.length < listed.tasks.length || !listed.nextPageToken) return "none"
    pageToken = listed.nextPageToken
  }
  return "unknown"
}

const post = (
  { timeoutMillis }: Settings,
  client: Client,
  messageId: string,
  parts: Array<Part>,
  task: TaskRef | undefined,
  signal: AbortSignal,
): Promise<Task | Message> => {
  const ids = { messageId, taskId: task?.id ?? "", contextId: task?.contextId ?? "" }
  const message = { ...ids, role: Role.ROLE_USER, parts, metadata: undefined, extensions: [], referenceTaskIds: [] }
  const configuration = { returnImmediately: true, acceptedOutputModes: [], taskPushNotificationConfig: undefined }
  const request = { tenant: "", message, configuration, metadata: undefined }
  return client.sendMessage(request, briefly(signal, Math.ceil(Math.min(timeoutMillis, MAX_SEND_MILLIS))))
}

type Step = Progress | Suspension

/**
 * Does one look at the remote agent. Where `work` has no news, or fails in a way that `isWorthRetrying`, the call sleeps
 * and runs again, until the timeout.
 */
const look = async (
  caller: Caller,
  ctx: ToolContext,
  { since, task, isWorthRetrying }: { since: number; task: TaskRef | undefined; isWorthRetrying: () => boolean },
  work: (login: Login) => Promise<Progress | undefined>,
): Promise<Step> => {
  const login = caller.loginOf(ctx)
  let [trouble, mayPass] = ["", true]
  const outcome = await login
    .attempt(ctx, () => work(login).catch((error: unknown) => ((mayPass = isPassing(error)), Promise.reject(error))))
    .catch((error: unknown) => void (trouble = EvaError.from(error).message))
  ctx.abortSignal.throwIfAborted()
  // A subagent's sign-in is not shown to its parent's user, and its question is.
  if (outcome instanceof Suspension && outcome.wait._tag === "Authorization")
    return { next: "sign-in", question: `Sign in to the remote agent, and then answer: ${outcome.wait.url}` }
  if (outcome) return outcome
  const fail = (reason: string): Progress => ({ next: "fail", reason, ...(task && { task }) })
  if (trouble && !(mayPass && isWorthRetrying())) return fail(trouble)
  const age = caller.executor.now() - since
  if (age >= caller.timeoutMillis)
    return fail(`The remote agent took longer than its timeout of ${caller.timeoutMillis} ms. ${trouble}`.trim())
  const pause = Math.min(Math.max(age / 5, MIN_PAUSE_MILLIS), MAX_PAUSE_MILLIS, caller.timeoutMillis - age)
  return new Suspension({ _tag: "Sleep", millis: Math.ceil(pause) })
}

const UNKNOWN = "Outcome unknown: it may or may not have received the task. Check before you send it again."

const begin = async (
  caller: Caller,
  { request, tries, since }: Recorded,
  messageId: string,
  ctx: ToolContext,
): Promise<Step> => {
  const { abortSignal: signal } = ctx
  const { log, executor } = caller
  let mayHaveArrived = tries > 1
  const step = await look(caller, ctx, { since, task: undefined, isWorthRetrying: () => mayHaveArrived }, (login) =>
    withClient(caller, login, { signal, isFresh: true }, async (client) => {
      const earlier = tries > 1 ? await findTask(client, messageId, since, signal) : "none"
      if (earlier === "unknown") return { next: "fail", reason: "The remote agent cannot list its tasks." }
      if (earlier !== "none") return { next: "wait", task: refOf(earlier) }
      const parts: Array<Part> = []
      for (const each of request.content ?? [{ type: "text", text: request.text }])
        parts.push(
          each.type === "text"
            ? textPart(each.text)
            : filePart(each, await executor.run(readBlob(log.database, each.id))),
        )
      const result = await post(caller, client, messageId, parts, undefined, signal).catch((error: unknown) => {
        mayHaveArrived = isEvaError(error) && error.kind === "unavailable"
        // An agent that answers without a task leaves nothing to find, so a message goes out at most twice.
        if (mayHaveArrived && tries > 1) return undefined
        throw error
      })
      if (!result) return { next: "fail", reason: "The remote agent's answer was lost." }
      mayHaveArrived = false
      const reading = { ctx, redactor: login.redactor }
      if ("messageId" in result) return ofMessage(result, reading)
      return ofTask(result, undefined, reading) ?? { next: "wait", task: refOf(result) }
    }),
  )
  const isUnsure = mayHaveArrived && !(step instanceof Suspension) && step.next === "fail"
  return isUnsure ? { ...step, reason: `${step.reason} ${UNKNOWN}`, mayHaveArrived: true } : step
}

const reply = (
  caller: Caller,
  { since }: Recorded,
  messageId: string,
  text: string,
  task: TaskRef,
  ctx: ToolContext,
): Promise<Step> => {
  const { abortSignal: signal } = ctx
  return look(caller, ctx, { since, task, isWorthRetrying: () => true }, (login) =>
    withClient(caller, login, { signal }, async (client) => {
      const present = await getTask(client, task, signal, MAX_HISTORY)
      const state = present.status?.state
      // The answer has arrived before, or the task has gone on without it.
      if (!isInterrupted(state) || statusId(present) !== task.asked || holds(present, messageId))
        return { next: "wait", task }
      const result = await post(caller, client, messageId, [textPart(text)], task, signal).catch((error: unknown) =>
        // An agent that waits to be authorised need not take messages.
        state === TaskState.TASK_STATE_AUTH_REQUIRED && error instanceof errors.A2AError
          ? undefined
          : Promise.reject(error),
      )
      if (result && "messageId" in result) return ofMessage(result, { ctx, redactor: login.redactor })
      return { next: "wait", task }
    }),
  )
}

/** Sends the task, or an answer to its question. Its ID is the same on every run. */
export const send = async (caller: Caller, { message, task }: Send, ctx: ToolContext): Promise<Step> => {
  const record = (await readRecord(caller, ctx.session.id))!
  const messageId = derivedId(ctx.session.id, record.delivered)
  ctx.values.update(SENT_AT, () => caller.executor.now())
  return task ? reply(caller, record, messageId, message, task, ctx) : begin(caller, record, messageId, ctx)
}

/** Waits until the task has ended or asks something. Between two looks it takes no memory and no place. */
export const wait = async (caller: Caller, { task }: Wait, ctx: ToolContext): Promise<Step> => {
  const { abortSignal: signal } = ctx
  const since = Number(ctx.values.get(SENT_AT))
  return look(caller, ctx, { since, task, isWorthRetrying: () => true }, (login) =>
    withClient(caller, login, { signal }, async (client) => {
      // The history has the files that were sent, so it is fetched only where the answer can be nowhere else.
      const brief = await getTask(client, task, signal, 0)
      const present = needsHistory(brief) ? await getTask(client, task, signal, 1) : brief
      return ofTask(present, task.asked, { ctx, redactor: login.redactor })
    }),
  )
}

/** Cancels the task of a session that has stopped waiting for it. It throws if that is worth another try. */
export const cancel = async (caller: Caller, sessionId: string, signal: AbortSignal): Promise<void> => {
  const record = await readRecord(caller, sessionId)
  if (!record || !(record.task ?? (record.delivered === 0 && record.tries > 0))) return
  const login = caller.loginOf(record.turn)
  await withClient(caller, login, { signal }, async (client) => {
    const found = record.task ?? (await findTask(client, derivedId(sessionId, 0), record.since, signal))
    if (typeof found === "string" || ("status" in found && isTerminal(found.status?.state))) return
    await client.cancelTask({ tenant: "", id: found.id, metadata: undefined }, briefly(signal))
  }).catch((error: unknown) => {
    if (error instanceof errors.TaskNotFoundError || error instanceof errors.TaskNotCancelableError) return
    throw new EvaError({ ...login.explain(error).toJSON(), retryable: isPassing(error) })
  })
}

/** For `eva doctor`. */
export const probe = async (address: Address, login: Login): Promise<string> => {
  const { name } = await connect(address, login.fetch, AbortSignal.timeout(READ_MILLIS)).catch((error: unknown) =>
    Promise.reject(login.explain(error)),
  )
  return `Its card is there, under the name ${JSON.stringify(name)}.`
}
