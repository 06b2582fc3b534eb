import { layerSqlite, STORE_FILE } from "@evabus/adapter-sqlite"
import { Database, EventLog } from "@evabus/eventbus"
import { Subscriptions } from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as TestClock from "effect/testing/TestClock"
import { spawn } from "node:child_process"
import { once } from "node:events"
import { mkdtempSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { DatabaseSync } from "node:sqlite"
import { setImmediate as turn, setTimeout as sleep } from "node:timers/promises"
import { onTestFinished, vi } from "vitest"
import { bundled } from "../../../build/TestPrograms.ts"
import {
  type Actor,
  type AnyDefinitions,
  type DeadLetter,
  defineActor,
  EvaError,
  type Event,
  type Json,
  type Runtime,
} from "../src/index.ts"
import { layerQuiet } from "../src/Layers.ts"
import { hostRuntime, setUp } from "../src/Load.ts"
import { startRuntime } from "../src/Runtime.ts"
import type { Actors, CodeOptions } from "../src/Setup.ts"
import { withEmptyStore } from "./stores/empty.ts"

export { sleep }

/** An empty data folder, removed after the test. */
export const folder = (): string => {
  const path = mkdtempSync(join(tmpdir(), "evabus-"))
  onTestFinished(() => rmSync(path, { recursive: true, force: true }))
  return path
}

const withDefaults = <A extends Actors>(options: CodeOptions<A>): CodeOptions<A> => ({
  logLevel: "none",
  ...options,
  data: options.data ?? (options.database ? folder() : withEmptyStore(folder())),
  limits: { drain: "2 seconds", ...options.limits },
})

/** A runtime that is closed after the test. */
export const start = async <A extends Actors>(options: CodeOptions<A> = {}): Promise<Runtime<A & AnyDefinitions>> => {
  const eva = (await hostRuntime<A & AnyDefinitions>(withDefaults(options))).runtime
  onTestFinished(() => eva.close())
  return eva
}

type Store = Database["Service"]

/** A runtime whose store the test can reach, and replace with `wrap`. */
export const startOnStore = async <A extends Actors>(
  options: CodeOptions<A>,
  wrap: (store: Store) => Store = (store) => store,
): Promise<{ eva: Runtime<A & AnyDefinitions>; sql: (text: string) => Promise<unknown> }> => {
  const setup = await setUp(withDefaults(options))
  const store = Layer.provide(
    Layer.effect(Database, Effect.map(Effect.service(Database), wrap)),
    layerSqlite(setup.data),
  )
  const { runtime, context } = await startRuntime<A & AnyDefinitions>(
    setup,
    Layer.provideMerge(store, layerQuiet("none")),
  )
  onTestFinished(() => runtime.close())
  const { database } = Context.get(context, EventLog)
  return { eva: runtime, sql: (text) => Effect.runPromise(database.rows(text)) }
}

/** A runtime whose clock reads `time` and moves only by `advance`, which waits for all that it sets off. */
export const startAt = async <A extends Actors>(
  time: number,
  options: CodeOptions<A>,
): Promise<{ eva: Runtime<A & AnyDefinitions>; advance: (millis: number) => Promise<void> }> => {
  // With no time to drain, closing does not wait on a clock that stands still.
  const setup = await setUp(withDefaults({ ...options, limits: { drain: 0 } }))
  const clock = Layer.provideMerge(Layer.effectDiscard(TestClock.setTime(time)), TestClock.layer())
  const ports = Layer.provideMerge(layerSqlite(setup.data), Layer.provideMerge(clock, layerQuiet("none")))
  const { runtime, context } = await startRuntime<A & AnyDefinitions>(setup, ports)
  onTestFinished(() => runtime.close())
  const [{ writer }, { isLoading }] = [Context.get(context, EventLog), Context.get(context, Subscriptions)]
  const rest = async (): Promise<void> => {
    for (let calm = 0; calm < 8; await turn()) {
      calm = writer.idle && !isLoading() ? calm + 1 : 0
    }
  }
  await rest()
  return {
    eva: runtime,
    async advance(millis) {
      await rest()
      await Effect.runPromiseWith(context)(TestClock.adjust(millis))
      await rest()
    },
  }
}

/** Runs a statement on the store of a runtime that is not running. */
export const query = (data: string, sql: string): Array<Record<string, unknown>> => {
  using store = new DatabaseSync(join(data, STORE_FILE))
  return store.prepare(sql).all()
}

/** Waits until `check` gives something truthy. */
export const until = async (check: () => unknown): Promise<void> => {
  await vi.waitUntil(check, { timeout: 50_000, interval: 5 })
}

/** Waits until no subscription has a backlog. */
export const idle = (eva: Runtime): Promise<void> =>
  until(async () => {
    const { head, subscriptions } = await eva.status()
    // An outcome that was synced during the count may have published more.
    return subscriptions.every(({ backlog }) => backlog === 0) && (await eva.status()).head === head
  })

export const logged = (eva: Runtime, pattern?: string): Promise<Array<Event>> =>
  Array.fromAsync(eva.events({ pattern, follow: false }))

export const payloads = async (eva: Runtime, pattern: string): Promise<Array<Json>> =>
  (await logged(eva, pattern)).map(({ payload }) => payload)

/** Waits until there are `count` dead letters. */
export const dead = async (eva: Runtime, count = 1): Promise<ReadonlyArray<DeadLetter>> => {
  await until(async () => (await eva.deadLetters()).items.length >= count)
  return (await eva.deadLetters()).items
}

export const range = (length: number): Array<number> => Array.from({ length }, (_, index) => index)

/** An error that makes a dead letter at once. */
export const fatal = (message = "no"): EvaError => new EvaError({ kind: "invalid_argument", message })

/** An actor whose state is the payloads that it has handled. `before` may delay or fail each. */
export const recorder = (
  options: Omit<Actor<unknown>["options"], "handle" | "state"> = {},
  before?: (event: Event) => unknown,
): Actor<Array<Json>> =>
  defineActor<string, Array<Json>>({
    on: "/in/**",
    ...(options as object),
    state: [],
    async handle(event, ctx) {
      await before?.(event)
      ctx.state.push(event.payload)
    },
  })

/** Resolves when `signal` aborts. */
export const aborted = (signal: AbortSignal): Promise<unknown> => once(signal, "abort")

/** Numbers from 0 to 1, always the same for a seed. */
export const seeded = (seed: number): (() => number) => {
  let state = seed
  return () => (state = (state * 48_271) % 2_147_483_647) / 2_147_483_647
}

/** Runs a scene of `victim.ts` in a process of its own. `ended` gives the signal that killed it, or its exit code. */
export const victim = (
  scene: string,
  data: string,
  maxFileBlocks: number | "unlimited" = "unlimited",
): { said: Array<string>; ended: Promise<string | number | null>; kill: () => Promise<unknown> } => {
  const script = bundled(new URL("victim.ts", import.meta.url))
  const child = spawn(
    "sh",
    ["-c", `ulimit -f ${maxFileBlocks} && exec "$@"`, "sh", process.execPath, script, scene, data],
    { stdio: ["ignore", "pipe", "inherit"] },
  )
  const said: Array<string> = []
  child.stdout.setEncoding("utf8").on("data", (text: string) => said.push(...text.split("\n").filter(Boolean)))
  const ended = once(child, "close").then(() => child.signalCode ?? child.exitCode)
  const kill = (): Promise<unknown> => (child.kill("SIGKILL"), ended)
  onTestFinished(async () => {
    await kill()
  })
  return { said, ended, kill }
}
