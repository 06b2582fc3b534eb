import { once } from "node:events"
import { relative, sep } from "node:path"
import { EvaError } from "@evabus/core"
import type { Runtime } from "@evabus/runtime"
import { watch } from "chokidar"
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import { hostProject, redact } from "../../Faults.ts"
import { remark, show } from "../../Output.ts"
import { stopSignal } from "../../Signals.ts"
import { refreshTypes, TYPES_FILE } from "../../TypesFile.ts"
import { describe } from "./Reload.ts"
import { type Input, serve } from "./Serve.ts"

/** How long the files must be left alone, since saving or a checkout is several changes. */
const QUIET_MILLIS = 100

const isPassedOver = (path: string): boolean =>
  path !== ".env" &&
  path.split(sep).some((step) => step === "node_modules" || (step.startsWith(".") && step !== ".mcp.json"))

/** Logs, databases and editors' backups must not cause a reload, least of all if a handler writes them. */
const isSource = (path: string): boolean =>
  path === ".env" ||
  /\.(?:[cm]?[jt]sx?|json|ya?ml|md|lua)$/u.test(path) ||
  path.split(sep).some((step) => step === "skills" || step === "instructions")

/** Watches a project, and gives the function that waits for a change, or for one made since it last returned. */
const watchProject = async (dir: string): Promise<(signal: AbortSignal) => Promise<boolean>> => {
  const changed = Latch.makeUnsafe()
  const quiet = setTimeout(() => isDirty && changed.openUnsafe(), QUIET_MILLIS)
  let isDirty = false
  const watcher = watch(dir, { ignoreInitial: true, ignored: (path) => isPassedOver(relative(dir, path)) })
  watcher.on("error", (error) => remark(`Some files are not watched: ${EvaError.from(error).message}`))
  watcher.on("all", (_, path) => {
    if (!isSource(relative(dir, path)) || relative(dir, path) === TYPES_FILE) return
    isDirty = true
    quiet.refresh()
  })
  await new Promise<void>((ready) => watcher.once("ready", ready))
  return async (signal) => {
    if (!signal.aborted) await Effect.runPromiseExit(Effect.andThen(changed.await, changed.close), { signal })
    return !signal.aborted
  }
}

const complain = (thrown: unknown, json: boolean, outcome: string): void => {
  const error = EvaError.from(thrown)
  remark(...(json ? [JSON.stringify({ error })] : [...error.message.split("\n"), outcome]).map(redact))
}

export const run = async (input: Omit<Input, "cluster">): Promise<void> => {
  const { dir, json } = input
  const stop = stopSignal()
  const stopped = once(stop, "abort")
  const nextChange = await watchProject(dir)

  const follow = async (eva: Runtime): Promise<void> => {
    while (await nextChange(stop)) {
      await eva.reload().then(
        (reloaded) => show(json, reloaded, describe),
        (error: unknown) => complain(error, json, "Nothing has changed: the code from before is still running."),
      )
    }
  }

  do {
    const eva = await hostProject({ dir }, refreshTypes).catch((error: unknown) => {
      if (EvaError.from(error).context?.["problems"] === undefined) throw error
      complain(error, json, "It will start once that is mended.")
    })
    if (eva) return serve(eva, { ...input, cluster: undefined }, stopped, () => void follow(eva))
  } while (await nextChange(stop))
}
