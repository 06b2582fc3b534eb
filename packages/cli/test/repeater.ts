// Runs `eva` once for each message, as bin.ts does once for each process. Its argument and the exit code end each output.
import { Readable } from "node:stream"
import { main } from "../src/Main.ts"
import { requestStop } from "../src/Signals.ts"
import type { Invocation } from "./Repeaters.ts"

const end = process.argv[2]!
/** The first argument of the command that is running. */
let command: string | undefined

const run = async ({ args, dir, input }: Invocation): Promise<void> => {
  const env = { ...process.env }
  process.chdir(dir)
  Object.defineProperty(process, "stdin", { value: Readable.from([Buffer.from(input)], { objectMode: false }) })
  command = args[0]
  const code = await main(args)
  command = undefined

  for (const event of ["SIGINT", "SIGTERM", "unhandledRejection", "uncaughtException"])
    process.removeAllListeners(event)
  // A project's `.env` has added these.
  for (const name of Object.keys(process.env)) if (!(name in env)) delete process.env[name]
  process.chdir(import.meta.dirname)
  for (const stream of [process.stdout, process.stderr]) stream.write(`${end}${code}\n`)
}

process.on("message", (message: Invocation | "stop") => {
  if (message !== "stop") void run(message)
  else if (command === "serve") requestStop()
  else if (command !== undefined) process.exit(1)
})
process.on("disconnect", () => process.exit())
