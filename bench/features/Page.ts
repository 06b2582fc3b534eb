import { AbstractChat, type ChatState, DefaultChatTransport, type UIMessage } from "ai"
import type { Chats } from "../wide/Driver.ts"

/** The class behind `useChat`, with its messages in an array instead of React's state. */
export class Page extends AbstractChat<UIMessage> {
  constructor(id: string, { transport }: Chats) {
    const state: ChatState<UIMessage> = {
      status: "ready",
      error: undefined,
      messages: [],
      pushMessage: (message) => void state.messages.push(message),
      popMessage: () => void state.messages.pop(),
      replaceMessage: (index, message) => void (state.messages[index] = message),
      snapshot: (thing) => structuredClone(thing),
    }
    super({ id, state, transport: new DefaultChatTransport(transport) })
  }
}
