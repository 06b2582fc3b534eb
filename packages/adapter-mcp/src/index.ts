export { mcpAdapter, type McpOffer, type McpOptions } from "./Adapter.ts"
export {
  connectMcp,
  defineMcpConnection,
  type McpConnection,
  type McpConnectionOptions,
  mcpProtocol,
} from "./Connection.ts"
export { compileOffers, type McpServerOptions } from "./Offers.ts"

/** Loads the SDK. */
export const loadMcpServer = (): Promise<typeof import("./Server.ts")> => import("./Server.ts")
