import type { WorkerProgram } from "@evabus/agent-runtime"

export const program: WorkerProgram = new URL("integrity-worker.ts", import.meta.url)
