import type { WorkerProgram } from "@evabus/agent-runtime"

export const program: WorkerProgram = new URL("lua-worker.ts", import.meta.url)
