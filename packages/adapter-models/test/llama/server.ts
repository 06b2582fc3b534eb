import { spawn } from "node:child_process"
import { once } from "node:events"
import { mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { vi } from "vitest"
import { freePort } from "../../../runtime/test/ports.ts"
import { tinyModel } from "./TinyModel.ts"

export interface LlamaServer {
  readonly url: string
  /** All that it has logged. */
  log(): string
  /** Whether it is writing a reply. */
  isBusy(): Promise<boolean>
  stop(): Promise<void>
}

/** Starts the `llama-server` on the PATH with the tiny model, one slot, and a window of `contextTokens`. */
export const startLlama = async (contextTokens: number): Promise<LlamaServer> => {
  const [folder, port] = [mkdtempSync(join(tmpdir(), "eva-llama-")), await freePort()]
  const model = join(folder, "tiny.gguf")
  writeFileSync(model, tinyModel())
  const options = { model, host: "127.0.0.1", port, "ctx-size": contextTokens, parallel: 1, threads: 1 }
  const args = Object.entries(options).flatMap(([name, value]) => [`--${name}`, String(value)])
  const child = spawn("llama-server", [...args, "--jinja", "--offline"], { stdio: ["ignore", "ignore", "pipe"] })
  await once(child, "spawn")
  const closed = once(child, "close")
  let log = ""
  child.stderr.setEncoding("utf8").on("data", (text: string) => (log += text))
  const stop = async (): Promise<void> => {
    child.kill("SIGKILL")
    await closed
    rmSync(folder, { recursive: true })
  }

  const url = `http://127.0.0.1:${port}`
  try {
    await vi.waitUntil(
      () =>
        fetch(`${url}/health`).then(
          ({ ok }) => ok,
          () => false,
        ),
      { timeout: 150_000, interval: 100 },
    )
  } catch {
    await stop()
    throw new Error(`llama-server did not start.\n${log}`)
  }
  const isBusy = async (): Promise<boolean> =>
    (await (await fetch(`${url}/slots`)).text()).includes('"is_processing":true')
  return { url, log: () => log, isBusy, stop }
}
