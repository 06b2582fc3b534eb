export { type A2aAgentOptions, equipRemote } from "./call/Definition.ts"
export { type A2aOptions, compileOffer } from "./serve/Offer.ts"

/** Loads the SDK. */
export const loadA2aServer = (): Promise<typeof import("./serve/Http.ts")> => import("./serve/Http.ts")
