import type { WorkerProgram } from "@evabus/agent-runtime"

export const program: WorkerProgram = new URL("html-worker.ts", import.meta.url)
