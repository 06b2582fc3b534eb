import type {
  AgentCard,
  CancelTaskRequest,
  GetTaskRequest,
  ListTasksRequest,
  ListTasksResponse,
  SendMessageRequest,
  StreamResponse,
  SubscribeToTaskRequest,
  Task,
} from "@a2a-js/sdk"
import type { A2ARequestHandler } from "@a2a-js/sdk/server"
import { derivedId } from "@evabus/agent-runtime"
import { type ContentPart, EventId, invalid, isAnonymous, isEvaError, quote, type SessionSummary } from "@evabus/core"
import * as Schema from "effect/Schema"
import { textOf, toContent } from "../Parts.ts"
import { errors, protocol } from "../Sdk.ts"
import { type Caller, Context, STATES, TOKEN_SEPARATOR } from "./Context.ts"
import { hasEnded, isResting, type Tasks, type TaskView } from "./Tasks.ts"

/** Each is read whole, so a list without a `contextId` covers only the most recently used. */
const MAX_LISTED_CONTEXTS = 100
const DEFAULT_PAGE_SIZE = 50
const MAX_PAGE_SIZE = 100
/** Anonymous callers share one name, so only an ID that nobody can guess may lead back to its task. */
const MIN_ANONYMOUS_ID_CHARACTERS = 32

const { Role, TaskState } = protocol

interface Found {
  readonly context: Context
  readonly tasks: Tasks
  readonly task: TaskView
}

const unsupported = (message: string): Error => new errors.UnsupportedOperationError({ message })

const reusedId = (): Error => invalid("Another message in this context has that messageId.")

const noPush = (): Promise<never> => Promise.reject(new errors.PushNotificationNotSupportedError())

const checkHistoryLength = (length: number | undefined): void => {
  if (length !== undefined && !(length >= 0)) throw invalid("historyLength must be 0 or more.")
}

/** The A2A methods of one agent, for one caller. `Sessions` decides what that caller may do. */
export class Handler implements A2ARequestHandler {
  readonly createTaskPushNotificationConfig = noPush
  readonly getTaskPushNotificationConfig = noPush
  readonly listTaskPushNotificationConfigs = noPush
  readonly deleteTaskPushNotificationConfig = noPush
  readonly #agent: string
  readonly #card: AgentCard
  readonly #caller: Caller

  constructor(agent: string, card: AgentCard, caller: Caller) {
    this.#agent = agent
    this.#card = card
    this.#caller = caller
  }

  getAgentCard(): Promise<AgentCard> {
    return Promise.resolve(this.#card)
  }

  getAuthenticatedExtendedAgentCard(): Promise<never> {
    return Promise.reject(unsupported("This agent has no extended card."))
  }

  async sendMessage(request: SendMessageRequest): Promise<Task> {
    const { context, tasks, task } = await this.#accept(request)
    const { returnImmediately = false, historyLength } = request.configuration ?? {}
    await Array.fromAsync(context.follow(tasks, () => returnImmediately || isResting(task)))
    return context.task(task, { historyLength })
  }

  async *sendMessageStream(request: SendMessageRequest): AsyncGenerator<StreamResponse, void, undefined> {
    const { context, tasks, task } = await this.#accept(request)
    // An approval or a sign-in comes from elsewhere, and then the task goes on with no word from its caller.
    const isDone = (): boolean => hasEnded(task) || task.status.phase === "input"
    yield* context.stream(tasks, task, isDone, { historyLength: request.configuration?.historyLength })
  }

  async getTask({ id, tenant, historyLength }: GetTaskRequest): Promise<Task> {
    checkHistoryLength(historyLength)
    const { context, task } = await this.#find(id, tenant)
    return context.task(task, { historyLength })
  }

  async *resubscribe({ id, tenant }: SubscribeToTaskRequest): AsyncGenerator<StreamResponse, void, undefined> {
    const { context, tasks, task } = await this.#find(id, tenant)
    if (hasEnded(task)) throw unsupported("This task has ended. GetTask gives its outcome.")
    yield* context.stream(tasks, task, () => hasEnded(task))
  }

  async cancelTask({ id, tenant }: CancelTaskRequest): Promise<Task> {
    const { sessions, principal, run } = this.#caller
    const { context, tasks, task } = await this.#find(id, tenant)
    if (task.status.phase === "submitted") {
      const ahead = (await context.read()).all.find((each) => each.seq < task.seq && !hasEnded(each))
      const message = `This task waits behind ${ahead && context.taskId(ahead)}, and can be cancelled once that has ended.`
      if (ahead) throw new errors.TaskNotCancelableError({ message })
    }
    if (!hasEnded(task)) await run(sessions.cancel(principal, context.sessionId, context.proof, task.seq))
    await Array.fromAsync(context.follow(tasks, () => hasEnded(task)))
    if (task.status.phase === "cancelled") return context.task(task)
    throw new errors.TaskNotCancelableError({ message: `This task has already ${task.status.phase}.` })
  }

  async listTasks(request: ListTasksRequest): Promise<ListTasksResponse> {
    const { status, pageSize = DEFAULT_PAGE_SIZE, pageToken, historyLength, statusTimestampAfter } = request
    const since = statusTimestampAfter ? Date.parse(statusTimestampAfter) : 0
    checkHistoryLength(historyLength)
    if (!(pageSize >= 1 && pageSize <= MAX_PAGE_SIZE)) throw invalid(`pageSize must be from 1 to ${MAX_PAGE_SIZE}.`)
    if (Number.isNaN(since)) throw invalid("statusTimestampAfter must be a time in ISO 8601.")
    if (status === TaskState.UNRECOGNIZED) throw invalid("status must be a state such as TASK_STATE_WORKING.")
    if (!/^(?:\d{1,16}\.\d{1,16})?$/u.test(pageToken)) throw invalid("pageToken must be the nextPageToken of a page.")

    const found: Array<Omit<Found, "tasks">> = []
    for (const context of await this.#contexts(request)) {
      for (const task of (await context.read()).all)
        if (task.status.time >= since && (!status || STATES[task.status.phase] === status))
          found.push({ context, task })
    }
    // The log's order is the order of time, and two tasks can end with one event.
    found.sort(({ task: a }, { task: b }) => b.status.seq - a.status.seq || b.seq - a.seq)
    const [changed = Infinity, began = Infinity] = pageToken ? pageToken.split(".").map(Number) : []
    const rest = found.filter(({ task }) => (task.status.seq - changed || task.seq - began) < 0)
    const last = rest.length > pageSize ? rest[pageSize - 1]!.task : undefined
    const detail = { historyLength, fileBytes: request.includeArtifacts ? 0 : null }
    return {
      tasks: await Promise.all(rest.slice(0, pageSize).map(({ context, task }) => context.task(task, detail))),
      nextPageToken: last ? `${last.status.seq}.${last.seq}` : "",
      pageSize,
      totalSize: found.length,
    }
  }

  async #contexts({ contextId, tenant }: ListTasksRequest): Promise<Array<Context>> {
    const { sessions, principal, run } = this.#caller
    if (contextId) return await this.#open(contextId, tenant).then((found) => (found ? [found.context] : []))
    const query = { agent: this.#agent, limit: MAX_LISTED_CONTEXTS, ...(tenant && { tenant }) }
    const { items } = await run(sessions.list(principal, query))
    return items.map(({ sessionId }) => new Context(this.#caller, sessionId))
  }

  /** Undefined alike for a context that does not exist and for one that is not the caller's. */
  async #open(id: string, tenant: string): Promise<{ context: Context; summary: SessionSummary } | undefined> {
    const { sessions, principal, run } = this.#caller
    const context = new Context(this.#caller, id)
    const summary = await run(sessions.get(principal, context.sessionId, context.proof)).catch((error: unknown) =>
      isEvaError(error) && ["not_found", "permission_denied", "invalid_argument"].includes(error.kind)
        ? undefined
        : Promise.reject(error),
    )
    return summary?.agent === this.#agent && (!tenant || summary.tenant === tenant) ? { context, summary } : undefined
  }

  async #find(id: string, tenant: string): Promise<Found> {
    const [, contextId, seq] = /^(.+)\.([1-9]\d{0,14})$/u.exec(id) ?? []
    const opened = contextId === undefined ? undefined : await this.#open(contextId, tenant)
    // The log refuses a `seq` that it has not reached.
    const found = await (opened && this.#at(opened.context, Number(seq)))?.catch((error: unknown) =>
      isEvaError(error) && !error.retryable ? undefined : Promise.reject(error),
    )
    if (found) return found
    throw new errors.TaskNotFoundError({ message: `There is no task ${quote(id)}.` })
  }

  async #at(context: Context, seq: number): Promise<Found | undefined> {
    const tasks = await context.read(seq)
    const [task] = tasks.all
    return task?.seq === seq ? { context, tasks, task } : undefined
  }

  /** Stores a message, once however often it is sent, and gives its task. */
  async #accept({ message, configuration, tenant }: SendMessageRequest): Promise<Found> {
    if (configuration?.taskPushNotificationConfig) return noPush()
    checkHistoryLength(configuration?.historyLength)
    if (!message?.messageId) throw invalid("A message with a messageId is required.")
    if (message.role !== Role.ROLE_USER) throw invalid("The message's role must be ROLE_USER.")
    const content = message.parts.map((each) => {
      const converted = toContent(each)
      if (converted) return converted
      throw invalid("Each part must have text, raw, url or data.")
    })
    const { messageId, taskId, contextId } = message
    const id = Schema.is(EventId)(messageId) ? messageId : derivedId(messageId)
    if (!taskId)
      return this.#begin(
        contextId ? await this.#join(contextId, tenant, id) : await this.#create(messageId, content, tenant),
        id,
        content,
      )

    const found = await this.#find(taskId, tenant)
    if (contextId && contextId !== found.context.id) throw invalid("That task is not in that context.")
    const earlier = found.task.history.find((said) => said.role === "user" && said.id === id)
    if (!earlier) return this.#answer(found, id, content)
    if (textOf(earlier.content) !== textOf(content)) throw reusedId()
    return found
  }

  async #create(messageId: string, content: ReadonlyArray<ContentPart>, tenant: string): Promise<Context> {
    const { sessions, principal, run } = this.#caller
    // A message that would be refused must not leave an empty session behind.
    sessions.checkMessage(this.#agent, content)
    const isRepeatable = !isAnonymous(principal) || messageId.length >= MIN_ANONYMOUS_ID_CHARACTERS
    // The content counts too, since some clients give the first message of every conversation the same ID.
    const idempotencyKey = isRepeatable
      ? derivedId("a2a", this.#agent, tenant, messageId, JSON.stringify(content))
      : undefined
    const request = { agent: this.#agent, idempotencyKey, ...(tenant && { tenant }) }
    const { sessionId, continuationToken } = await run(sessions.create(principal, request))
    return new Context(
      this.#caller,
      isAnonymous(principal) ? sessionId + TOKEN_SEPARATOR + continuationToken : sessionId,
    )
  }

  async #join(contextId: string, tenant: string, id: string): Promise<Context> {
    const opened = await this.#open(contextId, tenant)
    if (!opened) throw invalid(`There is no context ${quote(contextId)}. Leave contextId out to start a new one.`)
    const { context, summary } = opened
    const { all = [] } = summary.status === "parked" ? await context.read() : {}
    const asking = all.find(({ status }) => status.phase === "input")
    // The new task would wait for an answer that its caller thinks it has just given.
    if (asking && all.every(({ message }) => message.id !== id))
      throw unsupported(`The task ${context.taskId(asking)} waits for an answer. Give that as taskId, or cancel it.`)
    return context
  }

  async #begin(context: Context, id: string, content: ReadonlyArray<ContentPart>): Promise<Found> {
    const { sessions, principal, run } = this.#caller
    const request = { ...context.proof, id, message: content, turnPolicy: "queue" } as const
    const { seq } = await run(sessions.send(principal, context.sessionId, request)).catch((error: unknown) => {
      const isReused = isEvaError(error) && error.kind === "conflict" && error.context?.["seq"] !== undefined
      throw isReused ? reusedId() : error
    })
    const found = await this.#at(context, seq)
    if (!found) throw new errors.TaskNotFoundError({ message: "The task has been deleted." })
    return found
  }

  async #answer({ context, task }: Found, id: string, content: ReadonlyArray<ContentPart>): Promise<Found> {
    const { sessions, principal, run } = this.#caller
    const { question, phase, text } = task.status
    if (hasEnded(task)) throw unsupported("This task has ended. To go on, send its contextId and no taskId.")
    if (phase === "auth") throw unsupported(`No message can settle what this task waits for. ${text}`)
    if (!question)
      throw unsupported("This task has asked nothing. To queue another task, send its contextId and no taskId.")
    if (content.some(({ type }) => type !== "text"))
      throw new errors.ContentTypeNotSupportedError({
        message: "An answer cannot hold files. Send them in a new task.",
      })
    if (textOf(content).trim() === "") throw invalid("The message is empty.")
    const answer = { ...context.proof, requestId: question.requestId, answer: textOf(content) }
    await run(sessions.answer(principal, context.sessionId, answer, id))
    return this.#find(context.taskId(task), "")
  }
}
