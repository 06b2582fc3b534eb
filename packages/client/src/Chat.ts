interface Part {
  readonly type: string
  readonly state?: string | undefined
  readonly providerExecuted?: boolean | undefined
}

/**
 * For `sendAutomaticallyWhen` of `useChat`: true once the user has answered all that the last reply asks of them.
 * The SDK's own predicates also wait for every other call, which may be a subagent's or wait for another approver.
 */
export const isAnswered = ({
  messages,
}: {
  readonly messages: ReadonlyArray<{ readonly parts: ReadonlyArray<Part> }>
}): boolean => {
  const parts = messages.at(-1)?.parts ?? []
  const has = (ofApproval: string, ofQuestion: string): boolean =>
    parts.some(
      ({ state, providerExecuted }) => state === ofApproval || (providerExecuted === false && state === ofQuestion),
    )
  return has("approval-responded", "output-available") && !has("approval-requested", "input-available")
}

interface ChatRequest {
  readonly id: string
  readonly messages: ReadonlyArray<{ readonly id: string; readonly role: string }>
  readonly trigger: string
  readonly messageId: string | undefined
  readonly body: object | undefined
}

/**
 * For `prepareSendMessagesRequest` of the SDK's transport, which otherwise uploads every earlier file again with each
 * message. It only saves that time: of the earlier messages the server keeps nothing but IDs.
 */
export const withoutHistory = ({ id, messages, trigger, messageId, body }: ChatRequest): { body: object } => {
  const earlier = messages.slice(0, -1).map((message) => ({ id: message.id, role: message.role, parts: [] }))
  return { body: { ...body, id, trigger, messageId, messages: [...earlier, ...messages.slice(-1)] } }
}
