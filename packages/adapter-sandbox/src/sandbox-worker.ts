// Runs whatever could block the runtime's thread: the bash interpreter, a model's regular expression, a large tree.
import type { WebRequest, WebResponse } from "@evabus/toolbox"
import { constants, cpSync, realpathSync } from "node:fs"
import { basename } from "node:path"
import { MessageChannel, type MessagePort, parentPort } from "node:worker_threads"
import type { Command } from "./Backend.ts"
import { glob, grep } from "./Search.ts"

export type Answer<A> = { readonly value: A } | { readonly error: string }

/** A request for the runtime's thread, which alone knows the network's rules and credentials. */
export interface Relay {
  readonly request: WebRequest
  readonly port: MessagePort
}

const relay = (request: WebRequest): Promise<WebResponse> =>
  new Promise((resolve, reject) => {
    const { port1, port2 } = new MessageChannel()
    port1.once("message", (answer: Answer<WebResponse>) => {
      port1.close()
      if ("error" in answer) reject(new Error(answer.error))
      else resolve(answer.value)
    })
    parentPort!.postMessage({ request, port: port2 } satisfies Relay, [port2])
  })

const jobs = {
  glob,
  grep,
  bash: async ({ online, ...command }: Command & { readonly online: boolean }) =>
    (await import("./JustBash.ts")).interpret(command, online ? relay : undefined),
  seed({ from, to, refused }: { readonly from: string; readonly to: string; readonly refused: RegExp }): void {
    const top = realpathSync(from)
    const filter = (path: string): boolean => path === top || !refused.test(basename(path))
    cpSync(top, to, { recursive: true, verbatimSymlinks: true, mode: constants.COPYFILE_FICLONE, filter })
  },
}

export type Jobs = typeof jobs

const perform = async (name: keyof Jobs, input: never): Promise<Answer<unknown>> => {
  try {
    return { value: await jobs[name](input) }
  } catch (error) {
    return { error: error instanceof Error ? error.message : String(error) }
  }
}

parentPort!.on("message", ([name, input]: Parameters<typeof perform>) => {
  void perform(name, input).then((answer) => parentPort!.postMessage(answer))
})
