export { type Client, type ClientOptions, createClient } from "./Client.ts"
export type { ConnectionState, LiveConnection } from "./SharedStream.ts"
export { isAnswered, withoutHistory } from "./Chat.ts"
export type { ChatHistory, ChatMessage, ChatWait } from "@evabus/core"
