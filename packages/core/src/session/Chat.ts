// A session as the AI SDK's `useChat` shows it. Each of these types fits the SDK's own, so its lists are not readonly.
import type { Json } from "../parse/Json.ts"
import type { StopReason } from "./SessionEvent.ts"
import type { SessionStatus } from "./SessionState.ts"

/** What a tool's call waits for, where that is not the user's own approval. */
export interface ChatWait {
  /** The user's `answer` to a question, an `approver` who is someone else, or the user's `sign-in` at `url`. */
  readonly for: "answer" | "approver" | "sign-in"
  readonly toolCallId: string
  readonly prompt: string
  readonly options?: ReadonlyArray<string>
  readonly url?: string
  readonly done: boolean
}

type Decided<Approved extends boolean> = { id: string; approved: Approved; requestReason?: string }

export type ChatToolPart = { type: `tool-${string}`; toolCallId: string; input: Json; providerExecuted: boolean } & (
  | { state: "input-available" }
  | { state: "approval-requested"; approval: { id: string; requestReason?: string } }
  | { state: "approval-responded"; approval: Decided<boolean> }
  | { state: "output-available"; output: Json; approval?: Decided<true> }
  | { state: "output-error"; errorText: string; approval?: Decided<true> }
  | { state: "output-denied"; approval: Decided<false> }
)

export type ChatPart =
  | { type: "step-start" }
  | { type: "text"; text: string; state?: "streaming" | "done" }
  | { type: "reasoning"; id: string; text: string; state: "streaming" | "done" }
  | { type: "file"; mediaType: string; url: string; filename?: string }
  | { type: "data-waiting"; id: string; data: ChatWait }
  | ChatToolPart

/** How a reply's turn ended. */
export interface ChatMetadata {
  readonly stopReason: StopReason
  readonly error?: string
  /** The answer as JSON, where the agent has an `outputSchema`. */
  readonly output?: Json
}

export interface ChatMessage {
  id: string
  role: "user" | "assistant"
  parts: Array<ChatPart>
  metadata?: ChatMetadata
}

export interface ChatHistory {
  /** Absent until the chat's first message. */
  readonly sessionId?: string
  readonly status: SessionStatus
  readonly messages: Array<ChatMessage>
}

/** The caller's own chats, by the IDs that `useChat` has. */
export interface ChatCalls {
  /** A chat that has not begun has no messages. */
  get(agent: string, chat: string): Promise<ChatHistory>
  /** Cancels the turn under way. The hook's own `stop` only hangs up, as it also does when its component unmounts. */
  stop(agent: string, chat: string): Promise<void>
}
