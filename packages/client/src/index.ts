export { type Client, type ClientOptions, createClient } from "./Client.ts"
export type { ConnectionState, LiveConnection } from "./SharedStream.ts"
