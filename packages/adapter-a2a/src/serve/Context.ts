import type { Artifact, Message, Part, StreamResponse, Task, TaskStatus } from "@a2a-js/sdk"
import type { Continuing, EvaError, Principal, SessionEvent, StoredFile } from "@evabus/core"
import { iterate, type Run, type Sessions, wholeFile } from "@evabus/session"
import * as Effect from "effect/Effect"
import { filePart, part, textPart } from "../Parts.ts"
import { protocol } from "../Sdk.ts"
import { hasEnded, type Phase, type Said, Tasks, type TaskView } from "./Tasks.ts"

/** Whom a request is answered for. */
export interface Caller {
  readonly sessions: Sessions["Service"]
  readonly principal: Principal
  readonly run: Run
  /** The daemon's, with no slash at its end. */
  readonly baseUrl: string
  /** Aborts when the caller has left. */
  readonly signal: AbortSignal
}

const { Role, TaskState } = protocol

export const STATES: Readonly<Record<Phase, TaskStatus["state"]>> = {
  submitted: TaskState.TASK_STATE_SUBMITTED,
  working: TaskState.TASK_STATE_WORKING,
  input: TaskState.TASK_STATE_INPUT_REQUIRED,
  auth: TaskState.TASK_STATE_AUTH_REQUIRED,
  completed: TaskState.TASK_STATE_COMPLETED,
  failed: TaskState.TASK_STATE_FAILED,
  cancelled: TaskState.TASK_STATE_CANCELED,
}

/** No session ID and no continuation token holds it. */
export const TOKEN_SEPARATOR = "~"

/** The SDK's client reads events of up to 4 MiB, and base64 adds a third. */
const MAX_STREAMED_FILE_BYTES = 2 * 1024 * 1024
/** A task can send any number of files, and a response is built in memory. */
const MAX_INLINE_FILE_BYTES = 32 * 1024 * 1024

const artifact = (artifactId: string, name: string, parts: Array<Part>): Artifact => ({
  artifactId,
  name,
  parts,
  description: "",
  metadata: undefined,
  extensions: [],
})

const answer = (content: Part): Artifact => artifact("answer", "answer", [content])

const answerOf = ({ text, output }: TaskView): Artifact =>
  answer(output === undefined ? textPart(text) : part({ $case: "data", value: output }, "application/json"))

const hasAnswer = ({ replies, status }: TaskView): boolean => replies > 0 || status.phase === "completed"

export interface Detail {
  readonly historyLength?: number | undefined
  /** How many bytes of files may be in the task itself. Further ones are links. Null leaves out the artifacts. */
  readonly fileBytes?: number | null
}

/** A session as one caller sees it over A2A. An anonymous caller's `id` also holds the continuation token. */
export class Context {
  readonly id: string
  readonly sessionId: string
  readonly proof: Continuing
  readonly #caller: Caller

  constructor(caller: Caller, id: string) {
    const [sessionId = "", continuationToken] = id.split(TOKEN_SEPARATOR)
    this.#caller = caller
    this.id = id
    this.sessionId = sessionId
    this.proof = { continuationToken }
  }

  taskId({ seq }: Pick<TaskView, "seq">): string {
    return `${this.id}.${seq}`
  }

  /** The stored tasks, from the message at `seq` on. */
  async read(seq = 1): Promise<Tasks> {
    const tasks = new Tasks()
    for await (const event of this.#events(seq - 1, false)) tasks.add(event)
    this.#caller.signal.throwIfAborted()
    return tasks
  }

  /** Keeps `tasks` up to date until `isDone`, and yields after each event. */
  async *follow(tasks: Tasks, isDone: () => boolean): AsyncGenerator<void> {
    if (isDone()) return
    for await (const event of this.#events(tasks.seq, true)) {
      tasks.add(event)
      yield
      if (isDone()) return
    }
    this.#caller.signal.throwIfAborted()
  }

  async task(
    task: TaskView,
    { historyLength = Infinity, fileBytes = MAX_INLINE_FILE_BYTES }: Detail = {},
  ): Promise<Task> {
    const history = historyLength === 0 ? [] : task.history.slice(-historyLength)
    const built = {
      id: this.taskId(task),
      contextId: this.id,
      status: this.#status(task),
      history: history.map((said) => this.#message(task, said)),
      artifacts: fileBytes !== null && hasAnswer(task) ? [answerOf(task)] : [],
      metadata: undefined,
    }
    let room = fileBytes ?? 0
    for (const [index, file] of fileBytes === null ? [] : [...task.files.entries()])
      built.artifacts.push(await this.#file(file, index, (room -= file.bytes) >= 0))
    return built
  }

  /** The task as it is, and then each change to it until `isDone`. */
  async *stream(
    tasks: Tasks,
    task: TaskView,
    isDone: () => boolean,
    detail: Detail = {},
  ): AsyncGenerator<StreamResponse> {
    yield {
      payload: { $case: "task", value: await this.task(task, { ...detail, fileBytes: MAX_STREAMED_FILE_BYTES }) },
    }
    const ids = { taskId: this.taskId(task), contextId: this.id, metadata: undefined }
    const update = (changed: Artifact, append: boolean, lastChunk: boolean): StreamResponse => ({
      payload: { $case: "artifactUpdate", value: { ...ids, artifact: changed, append, lastChunk } },
    })
    let sent = { ...task, files: task.files.length }
    for await (const _ of this.follow(tasks, isDone)) {
      const { text, replies, files, status } = task
      if (hasEnded(task) && hasAnswer(task)) yield update(answerOf(task), false, true)
      else if (replies !== sent.replies || !text.startsWith(sent.text))
        yield update(answer(textPart(text)), false, false)
      else if (text.length > sent.text.length) yield update(answer(textPart(text.slice(sent.text.length))), true, false)
      for (const [index, file] of [...files.entries()].slice(sent.files))
        yield update(await this.#file(file, index, file.bytes <= MAX_STREAMED_FILE_BYTES), false, true)
      if (status !== sent.status)
        yield { payload: { $case: "statusUpdate", value: { ...ids, status: this.#status(task) } } }
      sent = { ...task, files: files.length }
    }
  }

  #events(after: number, follow: boolean): AsyncIterable<SessionEvent> {
    const { sessions, principal, signal } = this.#caller
    const opened = sessions.stream(principal, this.sessionId, { after, follow, ...this.proof })
    return iterate(
      Effect.map(opened, ({ stream }) => stream),
      signal,
    )
  }

  #status(task: TaskView): TaskStatus {
    const { phase, seq, time, text, messageId: id = `m${seq}` } = task.status
    return {
      state: STATES[phase],
      timestamp: new Date(time).toISOString(),
      message: text ? this.#message(task, { id, role: "agent", content: [{ type: "text", text }] }) : undefined,
    }
  }

  #message(task: TaskView, { id, role, content }: Said): Message {
    return {
      messageId: id,
      contextId: this.id,
      taskId: this.taskId(task),
      role: role === "user" ? Role.ROLE_USER : Role.ROLE_AGENT,
      parts: content.map((each) => (each.type === "text" ? textPart(each.text) : this.#link(each))),
      metadata: undefined,
      extensions: [],
      referenceTaskIds: [],
    }
  }

  #link({ id, mediaType, name }: StoredFile): Part {
    const url = `${this.#caller.baseUrl}/v1/session/${this.sessionId}/files/${id}`
    return part({ $case: "url", value: url }, mediaType, name)
  }

  async #file(file: StoredFile, index: number, isInline: boolean): Promise<Artifact> {
    const { sessions, principal, run } = this.#caller
    const read = (): Effect.Effect<Uint8Array, EvaError> =>
      Effect.flatMap(sessions.file(principal, this.sessionId, file.id, this.proof), wholeFile)
    return artifact(`file-${index + 1}`, file.name ?? "", [
      isInline ? filePart(file, await run(read())) : this.#link(file),
    ])
  }
}
