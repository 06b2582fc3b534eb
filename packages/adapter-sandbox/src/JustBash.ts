import type { CommandResult } from "@evabus/session"
import type { WebRequest, WebResponse } from "@evabus/toolbox"
import { Bash, type SecureFetch } from "just-bash"
import { posix } from "node:path"
import type { Command } from "./Backend.ts"
import { Capture, MAX_PRODUCED_BYTES } from "./Capture.ts"
import { mount } from "./Mounts.ts"

/** The worker's own deadline bounds the work, so the interpreter's counters need not. */
const UNCOUNTED = Number.MAX_SAFE_INTEGER

const MISSING = /^bash: (\S+): command not (?:found|available).*$/gmu
const NO_PROGRAMS =
  'This sandbox, just-bash, runs no real program, such as python or node. For those, the operator must choose backend: "docker" or "podman" with an image, or "bubblewrap" on Linux, in defineSandbox.\n'

/** Says why a program is missing, in place of the interpreter's advice, which is for a browser. */
const explainMissing = (stderr: string): string =>
  stderr.search(MISSING) < 0 ? stderr : stderr.replaceAll(MISSING, "bash: $1: command not found") + NO_PROGRAMS

/** Runs in a worker, since the interpreter holds its thread. Without `send` it has no `curl`. */
export const interpret = async (
  { command, root, cwd, env, timeoutMillis, outputBytes, memoryBytes }: Command,
  send: ((request: WebRequest) => Promise<WebResponse>) | undefined,
): Promise<CommandResult> => {
  const fetch: SecureFetch | undefined =
    send &&
    ((url, { method, headers, body, followRedirects } = {}) =>
      send({ url, method, headers: Object.fromEntries(new Headers(headers)), body, followRedirects }))
  // Buffers lie outside the heap that the worker's limit covers.
  const maxBytes = Math.min(memoryBytes, MAX_PRODUCED_BYTES)
  const shell = new Bash({
    fs: await mount(root, maxBytes),
    cwd: posix.join("/workspace", cwd),
    env: { HOME: "/tmp", ...env },
    fetch,
    executionLimits: {
      maxLiveBytes: memoryBytes,
      maxStringLength: maxBytes,
      maxOutputSize: maxBytes,
      maxWorkUnits: UNCOUNTED,
      maxCommandCount: UNCOUNTED,
      maxLoopIterations: UNCOUNTED,
      maxAwkIterations: UNCOUNTED,
      maxSedIterations: UNCOUNTED,
      maxJqIterations: UNCOUNTED,
      // The interpreter's default limit of one hour would cut a longer deadline short.
      maxExecutionTimeMs: timeoutMillis * 2,
      maxArrayElements: UNCOUNTED,
    },
  })
  // A redirection that fails is thrown, where bash would print it.
  const { exitCode, stdout, stderr } = await shell
    .exec(command, { rawScript: true })
    .catch((error: Error) => ({ exitCode: 1, stdout: "", stderr: `bash: ${error.message}\n` }))
  const kept = (text: string): string => new Capture(outputBytes).add(Buffer.from(text)).text()
  return { exitCode, stdout: kept(stdout), stderr: kept(explainMissing(stderr)) }
}
