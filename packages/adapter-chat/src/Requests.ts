import type { ChannelArgs } from "@evabus/channel"
import {
  type InputRequest,
  type InputResolution,
  isEvaError,
  notFound,
  type Principal,
  visible,
  visibleJson,
} from "@evabus/core"
import type { Button, Part, Press } from "./Platform.ts"

/** Discord's limit, which is the lowest. */
const MAX_BUTTONS = 25
/** Slack's limit is 75 UTF-16 units, and this counts code points. */
const MAX_LABEL_CHARACTERS = 36

/** `allow`, `deny` or an option's number; the session, whose length tells it from a time such as 10:30:00; the request. */
export const BUTTON = /^(allow|deny|\d+):([\w.-]{8,}):([\w.-]+)$/u

// A subagent's request goes by its name in its own session, whose length does not grow with the depth.
const nameOf = (sessionId: string, { via, requestId }: InputRequest): string =>
  `${via?.sessionId ?? sessionId}:${via?.requestId ?? requestId}`

const labelOf = (option: string): string => {
  const characters = Array.from(option.trim() || "(nothing)")
  return characters.slice(0, MAX_LABEL_CHARACTERS).join("") + (characters.length > MAX_LABEL_CHARACTERS ? "…" : "")
}

/** How a request is shown. A question can be answered only at the session's own address. */
export const showRequest = (
  request: InputRequest,
  { agent, sessionId, address }: { agent: string; sessionId: string; address: string | undefined },
): Part => {
  const button = (label: string, choice: string | number): Button => ({
    label,
    value: `${choice}:${nameOf(sessionId, request)}`,
  })
  if (request.kind === "approval") {
    const text = `${agent} asks to run ${request.tool}. ${visible(request.prompt)}\n${visibleJson(request.input)}`
    return { text, verbatim: true, buttons: [button("Allow", "allow"), button("Deny", "deny")] }
  }
  const { prompt, options = [], requestId } = request
  const text = [prompt, ...options.map((option) => `• ${option}`)].join("\n")
  if (address === undefined)
    return { text: `${text}\nThe operator can answer ${requestId} of ${sessionId}.`, verbatim: false, buttons: [] }
  const buttons = options.slice(0, MAX_BUTTONS).map((option, index) => button(labelOf(option), index))
  return { text, verbatim: false, buttons }
}

export const showResolution = ({ decision, by }: InputResolution): string => {
  if (decision === "cancelled") return "The request was withdrawn."
  if (by === "eva") return "Denied, since nobody answered in time."
  return `${decision === undefined ? "Answered" : decision === "allow" ? "Allowed" : "Denied"} by ${by}.`
}

const choose = async (args: ChannelArgs<unknown>, { address, button }: Press, principal: Principal): Promise<void> => {
  const [, choice, sessionId = "", requestId = ""] = BUTTON.exec(button) ?? []
  if (choice === "allow" || choice === "deny")
    return args.answer({ sessionId, requestId, decision: choice }, { principal })
  for (const agent of args.describe().agents) {
    const session = await args.with({ agent, principal }).resolveSession(address)
    if (!session) continue
    const [id, waiting] = await Promise.all([session.id(), session.waiting()])
    const question = waiting.find((request) => nameOf(id, request) === `${sessionId}:${requestId}`)
    const answer = question?.options?.[Number(choice)]
    if (question && answer !== undefined) return session.answer({ requestId: question.requestId, answer })
  }
  throw notFound("That question is no longer open.")
}

/** Records what a button says. If that is refused for good, it gives the reason, for whoever pressed it. */
export const press = (args: ChannelArgs<unknown>, pressed: Press, principal: Principal): Promise<string | undefined> =>
  choose(args, pressed, principal).then(
    () => undefined,
    (error: unknown) => (isEvaError(error) && error.status < 429 ? error.message : Promise.reject(error)),
  )
