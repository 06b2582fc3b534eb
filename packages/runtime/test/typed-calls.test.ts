// What typed topics and schemas do when they run. The compiler's side is tested in .ci/types.
import { createClient, defineTopic as defineBrowserTopic } from "@evabus/client"
import { parseMillis } from "@evabus/core"
import { expect, onTestFinished, test } from "vitest"
import { z } from "zod"
import { defineActor, defineAgent, defineTopic, type Eva, responseOf, scriptedModel } from "../src/index.ts"
import { idle, logged, payloads, start } from "./helpers.ts"

const Placed = defineBrowserTopic(
  "/orders/{shop}/placed",
  z.object({ cents: z.int(), note: z.string().default("none") }),
)
const Doubled = defineTopic("/doubled", responseOf(z.number()))

const double = defineActor({
  on: defineTopic("/double/{by}", z.number()),
  retry: { attempts: 1 },
  handle({ payload }) {
    if (payload < 0) throw new Error("Too small.")
    return payload * 2
  },
})
const asker = defineActor({
  handle: (_, ctx) => ctx.invoke({ target: { agent: "double" }, input: 5, replyTo: Doubled }),
})
const judge = defineAgent({
  model: scriptedModel(() => JSON.stringify({ score: 3 })),
  on: "/judge",
  outputSchema: z.object({ score: z.int() }),
  reply: defineTopic("/judged", responseOf(z.object({ score: z.int() }))),
})
const plain = defineAgent({ model: scriptedModel(() => JSON.stringify({ n: 1 })) })

const open = async (via: string): Promise<{ eva: Eva; runtime: Awaited<ReturnType<typeof start>> }> => {
  const runtime = await start({ actors: { double, asker }, agents: { judge, plain }, token: "t".repeat(32) })
  if (via === "the runtime") return { eva: runtime, runtime }
  const eva = createClient({ url: "http://localhost", token: "t".repeat(32), fetch: runtime.fetch })
  onTestFinished(() => eva.close())
  return { eva, runtime }
}

const ways = ["the runtime", "a client"]

test.each(ways)("%s publishes and reads a typed topic, and stores nothing of a list with a misfit", async (via) => {
  const { eva, runtime } = await open(via)
  const at = (shop: string, cents: number) => ({ topic: Placed, params: { shop }, payload: { cents } })
  await eva.publish(at("north", 1))
  await eva.publish([at("south", 2), { topic: "/other" }])
  await expect(eva.publish([at("north", 3), at("north", 0.5)])).rejects.toThrow(/^Event 2: .*cents: /u)
  await expect(eva.publish(at("a/b", 1))).rejects.toThrow(/params\.shop/u)
  expect(await logged(runtime, "/orders/**")).toHaveLength(2)
  expect(
    await Array.fromAsync(eva.events({ pattern: Placed, params: { shop: "south" }, follow: false })),
  ).toMatchObject([{ topic: "/orders/south/placed", params: { shop: "south" }, payload: { cents: 2, note: "none" } }])
  await eva.publish({ topic: "/orders/west/placed", payload: "unchecked" })
  await expect(Array.fromAsync(eva.events({ pattern: Placed, follow: false }))).rejects.toThrow(/at seq \d+/u)
})

test.each(ways)("%s has responses and failures published to a typed topic", async (via) => {
  const { eva, runtime } = await open(via)
  for (const input of [2, -1]) {
    await eva.invoke({ target: { agent: "double" }, input, replyTo: Doubled })
    await idle(runtime)
  }
  await eva.invoke({ target: { agent: "asker" } })
  await idle(runtime)
  expect(await Array.fromAsync(eva.events({ pattern: Doubled, follow: false }))).toMatchObject([
    { payload: { status: "completed", output: 4 } },
    { payload: { status: "failed", error: { message: "Too small." } } },
    { payload: { status: "completed", output: 10 } },
  ])
  const Double = defineTopic("/double/{by}", z.number())
  expect(await eva.invoke({ target: { topic: Double, params: { by: "ann" } }, input: 4 })).toMatchObject({ output: 8 })
})

test.each(ways)("%s takes a Zod schema for one turn's answer", async (via) => {
  const { eva } = await open(via)
  const session = await eva.sessions.create({ agent: "plain" })
  expect((await session.send("Count", { outputSchema: z.object({ n: z.int() }) })).output).toEqual({ n: 1 })
})

test("an agent replies on a typed topic", async () => {
  const { runtime } = await open("the runtime")
  await runtime.publish({ topic: "/judge", payload: "This" })
  await expect.poll(() => payloads(runtime, "/judged")).toMatchObject([{ status: "completed", output: { score: 3 } }])
})

test("a duration may have a short unit", () => {
  const read = (text: string): number => parseMillis("delay", text)
  expect(["250ms", "1s", "1.5m", "2h", "1d", "1w"].map(read)).toEqual([250, 1000, 90_000, 72e5, 864e5, 6048e5])
  for (const text of ["1 sec", "1y", "1.2.3s", "-1s", "s"]) expect(() => read(text)).toThrow(/^delay must be/u)
})
