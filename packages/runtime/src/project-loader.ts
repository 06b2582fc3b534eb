// What only a project's folder needs. It has native code and reads files beside it, so no bundle may include it.
export { loadProject } from "@evabus/project"

/** It imports the optional peer `ai`. */
export const loadAiSdk = (): Promise<object> => import("@evabus/adapter-models/ai-sdk")
