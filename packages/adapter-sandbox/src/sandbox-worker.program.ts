import type { WorkerProgram } from "@evabus/agent-runtime"

export const program: WorkerProgram = new URL("sandbox-worker.ts", import.meta.url)
