import type { WorkerProgram } from "@evabus/agent-runtime"

export const program: WorkerProgram = new URL("write-worker.ts", import.meta.url)
