import type { WorkerProgram } from "@evabus/agent-runtime"

export const program: WorkerProgram = new URL("openapi-worker.ts", import.meta.url)
