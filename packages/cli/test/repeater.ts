// Runs `eva` once for each message, as bin.ts does once for each process. Its argument and the exit code end each output.
import { Readable } from "node:stream"
import { main } from "../src/Main.ts"
import type { Invocation } from "./Repeaters.ts"

const end = process.argv[2]!

const run = async ({ args, dir, input }: Invocation): Promise<void> => {
  process.chdir(dir)
  Object.defineProperty(process, "stdin", { value: Readable.from([Buffer.from(input)], { objectMode: false }) })
  const code = await main(args)
  for (const event of ["SIGINT", "SIGTERM", "unhandledRejection", "uncaughtException"])
    process.removeAllListeners(event)
  process.chdir(import.meta.dirname)
  for (const stream of [process.stdout, process.stderr]) stream.write(`${end}${code}\n`)
}

process.on("message", (invocation: Invocation) => void run(invocation))
process.on("disconnect", () => process.exit())
