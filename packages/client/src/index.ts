export { type Client, type ClientOptions, createClient } from "./Client.ts"
export { defineTopic } from "./Topics.ts"
export { responseOf } from "@evabus/core"
