import { createClient } from "@evabus/client"
import { defineActor, defineAgent, scriptedModel } from "@evabus/runtime"
import { expect, onTestFinished, test } from "vitest"
import { folder, serve, token } from "./harness.ts"

const failing = defineActor({ on: "/go", retry: { attempts: 1 }, handle: () => Promise.reject(new Error("No")) })
const model = { ...scriptedModel(() => "Hi"), prices: { input: 1, output: 1 }, maxOutputTokens: 100 }
const definitions = {
  actors: { failing },
  agents: { chat: defineAgent({ model }) },
  budgets: [{ usd: 1 }],
  logLevel: "none" as const,
}

const connect = (url: string, fetch?: typeof globalThis.fetch): ReturnType<typeof createClient> => {
  const client = createClient({ url, token, fetch })
  onTestFinished(() => client.close())
  return client
}

test("an action that is repeated under its key happens once, at the same moment or after a restart", async () => {
  const data = folder()
  const first = await serve({ ...definitions, data })
  await first.eva.publish({ topic: "/go" })
  await expect.poll(() => first.eva.deadLetter("failing:1").catch(() => {})).toMatchObject({ status: "dead" })
  const act = async (client: ReturnType<typeof connect>): Promise<unknown> => {
    await client.retryDeadLetter("failing:1", { idempotencyKey: "retry" })
    await client.admin.pause("chat", { idempotencyKey: "pause" })
    await client.budgets.raise({ usd: 2, idempotencyKey: "raise" })
    const { id } = await client.bulk.start({ action: "cancel", idempotencyKey: "bulk" })
    const session = await client.sessions.create({ agent: "chat", idempotencyKey: "create" })
    return [id, session.id, session.continuationToken]
  }

  const [answer, twin] = await Promise.all([act(connect(first.url)), act(connect(first.url))])
  expect(twin).toEqual(answer)
  await first.eva.admin.resume("chat")
  await first.eva.close()
  const { eva, url } = await serve({ ...definitions, data })
  expect(await act(connect(url))).toEqual(answer)

  await expect.poll(() => Array.fromAsync(eva.events({ pattern: "/eva/dead/*", follow: false }))).toHaveLength(2)
  expect((await eva.status()).subscriptions.filter(({ state }) => state === "paused")).toEqual([])
  expect(await eva.budgets.list()).toMatchObject([{ usd: 3 }])
  expect([await eva.bulk.list(), (await eva.sessions.list()).items]).toMatchObject([[{}], [{}]])
})

test("a refusal stays the answer for its key, and a key serves one request", async () => {
  const { eva, url } = await serve(definitions)
  const [client, once] = [connect(url), { idempotencyKey: "drop" }]
  await expect(client.dropDeadLetter("failing:2", once)).rejects.toMatchObject({ kind: "not_found" })
  await eva.publish({ topic: "/go" })
  await expect.poll(() => eva.deadLetter("failing:2")).toMatchObject({ status: "dead" })

  await expect(client.dropDeadLetter("failing:2", once)).rejects.toMatchObject({ kind: "not_found" })
  await expect(client.retryDeadLetter("failing:2", once)).rejects.toThrow("already used for another request")
  await expect(client.dropDeadLetter("failing:2", { idempotencyKey: "x".repeat(256) })).rejects.toThrow("1 to 255")
  expect(await eva.deadLetter("failing:2")).toMatchObject({ status: "dead" })
})

test("the client asks again for an answer that was lost, and gets the first one's", async () => {
  const { eva, url } = await serve(definitions)
  await eva.publish({ topic: "/go" })
  await expect.poll(async () => (await eva.deadLetters()).items).toHaveLength(1)
  let sent = 0
  const losing: typeof fetch = async (...request) => {
    const response = await fetch(...request)
    if (++sent === 1) throw new TypeError("fetch failed")
    return response
  }
  await connect(url, losing).dropDeadLetter("failing:1", { idempotencyKey: "drop" })
  expect([sent, await eva.deadLetter("failing:1")]).toEqual([2, { id: "failing:1", status: "cleared" }])
})
