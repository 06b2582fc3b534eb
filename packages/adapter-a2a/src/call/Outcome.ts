import type { Message, Part, Task } from "@a2a-js/sdk"
import { EvaError } from "@evabus/core"
import { clip, type ToolContext } from "@evabus/session"
import type { Login } from "@evabus/toolbox"
import { textOf, toContent } from "../Parts.ts"
import { isInterrupted, protocol } from "../Sdk.ts"
import type { Progress, TaskRef } from "./Driver.ts"

const MAX_ANSWER_BYTES = 1024 * 1024
const MAX_STATUS_BYTES = 16 * 1024

const { Role, TaskState } = protocol

const ENDINGS = new Map([
  [TaskState.TASK_STATE_FAILED, "The remote agent failed."],
  [TaskState.TASK_STATE_REJECTED, "The remote agent refused the task."],
  [TaskState.TASK_STATE_CANCELED, "The remote agent's task was cancelled."],
])

/** Tells one status of a task from the next. Empty where the agent gives nothing to tell them by. */
export const statusId = ({ status }: Task): string => status?.message?.messageId || status?.timestamp || ""

export const refOf = ({ id, contextId }: Task): TaskRef => ({ id, contextId })

/** Whether a task has completed with no artifact and no last word, so that its answer is its agent's last message. */
export const needsHistory = ({ status, artifacts }: Task): boolean =>
  status?.state === TaskState.TASK_STATE_COMPLETED && !status.message && artifacts.length === 0

interface Reading {
  readonly ctx: Pick<ToolContext, "attach">
  readonly redactor: Login["redactor"]
}

const shown = (text: string, maxBytes: number, { redactor }: Reading): string => {
  const whole = redactor.text(text)
  const kept = clip(whole, maxBytes)
  return kept === whole ? whole : `${kept}\n\n[Cut off here.]`
}

/** The text of a message or an artifact. Its files are attached, and a line stands for each. */
const read = (parts: ReadonlyArray<Part>, separator: string, { ctx }: Reading): string =>
  parts
    .map((part) => {
      const content = toContent(part)
      if (!content || content.type === "text")
        return part.content?.$case === "text" ? part.content.value : `\n${content?.text ?? ""}\n`
      const label = `${content.name ?? "A file"} (${content.mediaType})`
      try {
        ctx.attach(content)
        return `\n[${label} is attached.]\n`
      } catch (error) {
        // The work is done, so the rest of the answer is still worth having.
        return `\n[${label} is left out. ${EvaError.from(error).message}]\n`
      }
    })
    .join(separator)
    .trim()

const answered = (texts: ReadonlyArray<string>, reading: Reading): Progress => ({
  next: "answer",
  text:
    shown(texts.filter(Boolean).join("\n\n"), MAX_ANSWER_BYTES, reading) ||
    "The remote agent finished, and said nothing.",
  sendToUser: true,
})

export const ofMessage = ({ parts }: Message, reading: Reading): Progress =>
  answered([read(parts, "\n", reading)], reading)

/** What follows from a task's state. Undefined while it is at work, or still shows the question that was `asked`. */
export const ofTask = (task: Task, asked: string | undefined, reading: Reading): Progress | undefined => {
  const { status, artifacts, history } = task
  if (!status) return undefined
  if (status.state === TaskState.TASK_STATE_COMPLETED) {
    // An artifact that was streamed has a part for each piece of its text.
    const made = artifacts.map(({ parts }) => read(parts, "", reading))
    const last = needsHistory(task) ? history.findLast(({ role }) => role === Role.ROLE_AGENT) : status.message
    const said = read(last?.parts ?? [], "\n", reading)
    return answered(made.includes(said) ? made : [...made, said], reading)
  }
  const said = shown(textOf((status.message?.parts ?? []).map(toContent), "\n").trim(), MAX_STATUS_BYTES, reading)
  const ending = ENDINGS.get(status.state)
  if (ending) return { next: "fail", reason: `${ending} ${said}`.trim() }
  if (!isInterrupted(status.state) || (asked && asked === statusId(task))) return undefined
  const question =
    status.state === TaskState.TASK_STATE_INPUT_REQUIRED
      ? said || "The remote agent needs more to go on, and did not say what."
      : `The remote agent waits to be authorised. ${said}\nAnswer once that is done.`
  return { next: "ask", question, task: { ...refOf(task), asked: statusId(task) } }
}
