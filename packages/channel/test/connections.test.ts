import { defineChannel, type HeldConnection } from "@evabus/runtime"
import { createTestRuntime, defineEval, runEval } from "@evabus/testing"
import { once } from "node:events"
import { expect, test } from "vitest"
import { facts, folder, serve, until, withChat } from "./harness.ts"

test("a connection that fails is opened again, and after a restart resumes at its cursor", async () => {
  const cursors: Array<unknown> = []
  const signals: Array<AbortSignal> = []
  const connect = async ({ signal, handle, cursor }: HeldConnection<unknown>): Promise<void> => {
    const next = Number((await cursor.get()) ?? 0) + 1
    await handle(({ from }) => void from("room").send(`message ${next}`, { id: `${next}`, principal: { id: "ann" } }))
    await cursor.set(next)
    cursors.push(next)
    if (next === 1) throw new Error("Dropped.")
    signals.push(signal)
    await once(signal, "abort")
  }
  const options = { ...withChat(defineChannel({ connect })), data: folder() }
  const first = await serve(options)
  await until(() => signals.length === 1)
  await first.eva.close()
  expect(signals[0]!.aborted).toBe(true)
  const second = await serve(options)
  await until(() => signals.length === 2)
  expect(cursors).toEqual([1, 2, 3])
  expect(await facts(second.eva, "user.message")).toMatchObject([1, 2, 3].map((each) => ({ text: `message ${each}` })))
})

test("a reload lets go of a connection before it opens the next", async () => {
  const dir = folder({
    "agent/agent.ts": `import { defineAgent } from "evabus"; export default defineAgent({ model: "scripted/echo" })`,
    "agent/channels/feed.ts": `
      import { defineChannel } from "evabus"
      export default defineChannel({
        async connect({ signal, handle }) {
          const notes = await handle(({ services }) => services.notes)
          notes.push("open")
          await new Promise((resolve) => signal.addEventListener("abort", resolve))
          notes.push("closed")
        },
      })`,
  })
  const notes: Array<string> = []
  const { eva } = await serve({ dir, services: { notes } })
  await until(() => notes.length === 1)
  await eva.reload()
  await until(() => notes.length === 3)
  expect(notes).toEqual(["open", "closed", "open"])
})

test("a test runtime or an eval opens no connection, since its store is thrown away", async () => {
  const opened: Array<string> = []
  const noting = (name: string) => withChat(defineChannel({ connect: async () => void opened.push(name) }))
  await using _ = await createTestRuntime(noting("test"))
  const meanwhile = async (): Promise<void> => {
    await serve(noting("real"))
    await until(() => opened.length >= 2)
  }
  expect(await runEval("quiet", defineEval({ test: meanwhile }), noting("eval"))).toMatchObject({ failures: [] })
  expect(new Set(opened)).toEqual(new Set(["real"]))
})
