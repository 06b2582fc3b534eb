import { createClient } from "@evabus/client"
import { expect, onTestFinished, test } from "vitest"
import { defineActor, defineAgent, EvaError, type HistoryQuery, scriptedModel } from "../../src/index.ts"
import { dead, fatal, folder, idle, range, start, startAt, until } from "../helpers.ts"
import {
  explainsEachSubscriber,
  findAll,
  findsSessions,
  findsWhatAPlainFilterFinds,
  listsRunsOfABusyKey,
  PATIENTLY,
  program,
  showsOneKey,
  statuses,
} from "./scenes.ts"

const quiet = (on: string) => defineActor({ on, handle() {} })

/** How many turns the event loop takes while `work` runs. */
const turnsDuring = async (work: () => Promise<unknown>): Promise<number> => {
  let turns = 0
  const count = (): void => void (turns++, (next = setImmediate(count)))
  let next = setImmediate(count)
  await work().finally(() => clearImmediate(next))
  return turns
}

test("a trace shows each subscriber as done, waiting and why, running, retrying or dead", async () => {
  const eva = await start(program)
  await explainsEachSubscriber(eva, eva, "k")
})

test("one answer has all about a key, and nothing of another key or tenant", async () => {
  const eva = await start(program)
  await showsOneKey(eva, eva)
})

test("the ended runs of a key are found among many of its events", async () => {
  const eva = await start(program)
  await listsRunsOfABusyKey(eva, eva)
})

test("a search of the log finds what a plain filter finds", async () => {
  const eva = await start()
  await findsWhatAPlainFilterFinds(eva, eva)
})

test("sessions are found by owner and by words in any script, newest activity first, until they are erased", async () => {
  const eva = await start(program)
  await findsSessions(eva, eva)
})

test("a search that cannot be meant is refused with its cause", async () => {
  const eva = await start()
  const refused: ReadonlyArray<[query: object, cause: string]> = [
    [{ since: "yesterday" }, "since must be a time"],
    [{ since: 2, until: 1 }, "since must not be after until"],
    [{ where: "id=1" }, "where"],
    [{ where: { id: "x".repeat(5000) } }, "where"],
    [{ topic: "/a" }, 'unknown field "topic"'],
  ]
  for (const [query, cause] of refused) await expect(eva.inspect.history(query as HistoryQuery)).rejects.toThrow(cause)
  await expect(eva.sessions.list({ words: " " })).rejects.toThrow("at least one word")
  await expect(eva.inspect.key("")).rejects.toThrow("must not be empty")
  await expect(eva.inspect.explain("nothing")).rejects.toMatchObject({ kind: "not_found" })
})

test("a search that matches nothing lets the event loop turn, and a large event does not hide those behind it", async () => {
  const eva = await start()
  const large = await eva.publish(
    range(8).map((n) => ({ topic: "/in", payload: { n, hit: 1, x: "x".repeat(900_000) } })),
  )
  for (const _ of range(4)) await eva.publish(range(5000).map((n) => ({ topic: "/in", payload: { n } })))
  const search = async () => expect(await findAll(eva, { where: { n: -1 } })).toEqual([])
  expect(await turnsDuring(search)).toBeGreaterThanOrEqual(4)
  expect(await findAll(eva, { where: { hit: 1 } })).toEqual(large.map(({ seq }) => seq).toReversed())
})

test("explaining a large trace lets the event loop turn", async () => {
  const fan = defineActor({ on: "/in", handle: (_, ctx) => range(1000).forEach(() => ctx.emit("/out")) })
  const eva = await start({ actors: { fan, ...Object.fromEntries(range(20).map((n) => [`a${n}`, quiet("/out")])) } })
  const { id } = await eva.publish({ topic: "/in" })
  await idle(eva)
  expect(await turnsDuring(() => eva.inspect.explain(id))).toBeGreaterThanOrEqual(20)
})

test("a trace says which limit holds an event, and which key its subscriber gave it", async () => {
  const hang = () => new Promise<void>(() => {})
  const actors = {
    single: defineActor({ on: "/in", concurrency: 1, handle: hang }),
    rated: defineActor({ on: "/in", rate: { limit: 1, per: "1 hour" }, handle() {} }),
    merged: defineActor({ on: "/in", key: () => "all", handle: hang }),
  }
  const { eva, advance } = await startAt(1_000_000, { actors })
  const [first, second] = await eva.publish(["a", "b"].map((key) => ({ topic: "/in", key })))
  await advance(3000)
  expect(await statuses(eva, first!.id)).toMatchObject({
    single: { state: "running", millis: 3000 },
    rated: { state: "done" },
  })
  expect(await statuses(eva, second!.id)).toMatchObject({
    single: { state: "waiting", reason: "concurrency" },
    rated: { state: "waiting", reason: "rate" },
    merged: { state: "waiting", behind: first!.seq, key: "all" },
  })
})

test("after a deploy, a trace tells who came too late or has left, and keeps a retry's error", async () => {
  const data = folder()
  const { flaky } = program.actors
  const before = await start({ data, actors: { flaky, moved: quiet("/order"), gone: quiet("/order") } })
  await before.admin.pause("gone")
  const { id } = await before.publish({ topic: "/order" })
  await until(async () => (await statuses(before, id))["flaky"]?.state === "retrying")
  await before.close()

  const eva = await start({ data, actors: { flaky, moved: quiet("/elsewhere"), late: quiet("/order") } })
  expect(await statuses(eva, id)).toMatchObject({
    flaky: { state: "retrying", failures: 1, error: { message: "The bank is down" } },
    moved: { state: "done" },
    gone: { state: "waiting", reason: "removed" },
    late: { state: "unsubscribed" },
  })
})

test("a dead letter is shown as done only once a retry is known to have succeeded", async () => {
  let isBroken = true
  const mended = defineActor({
    on: "/in",
    handle(_, ctx) {
      if (isBroken) throw fatal()
      ctx.emit("/out")
    },
  })
  const eva = await start({ actors: { mended } })
  const [dropped, retried] = await eva.publish([{ topic: "/in" }, { topic: "/in" }])
  const letters = await dead(eva, 2)
  isBroken = false
  await eva.dropDeadLetter(letters[0]!.id)
  await eva.retryDeadLetter(letters[1]!.id)
  await idle(eva)
  expect(await statuses(eva, dropped!.id)).toMatchObject({ mended: { state: "ended", error: { message: "no" } } })
  expect(await statuses(eva, retried!.id)).toEqual({ mended: { subscriber: "mended", state: "done" } })
})

test("an agent is done with an event when its turn has ended", async () => {
  const { promise, resolve } = Promise.withResolvers<string>()
  const eva = await start({ agents: { slow: defineAgent({ on: "/in", model: scriptedModel(() => promise) }) } })
  const { id } = await eva.publish({ topic: "/in", key: "k" })
  await expect
    .poll(() => statuses(eva, id), PATIENTLY)
    .toMatchObject({ slow: { state: "running", sessionId: expect.any(String) } })
  resolve("Done.")
  await expect.poll(() => statuses(eva, id), PATIENTLY).toMatchObject({ slow: { state: "done" } })
})

test("a trace shows a model that is being retried, a failed turn, and each event of a dead batch", async () => {
  const failing = (error: EvaError) => defineAgent({ on: "/in", model: scriptedModel(() => Promise.reject(error)) })
  const { eva, advance } = await startAt(1_000_000, {
    actors: {
      gathers: defineActor({
        on: "/in",
        batch: { size: 2, wait: "1 hour" },
        handleBatch: () => Promise.reject(fatal()),
      }),
    },
    agents: {
      down: failing(new EvaError({ kind: "unavailable", message: "Overloaded" })),
      refused: failing(new EvaError({ kind: "permission_denied", message: "Wrong key" })),
    },
  })
  const [first, second] = await eva.publish([
    { topic: "/in", key: "k" },
    { topic: "/in", key: "k" },
  ])
  await advance(0)
  const gathers = { state: "dead", deadLetter: `gathers:${first!.seq}` }
  await expect
    .poll(() => statuses(eva, first!.id), PATIENTLY)
    .toMatchObject({
      gathers,
      down: { state: "retrying", error: { message: expect.stringContaining("Overloaded") }, until: expect.any(Number) },
      refused: {
        state: "dead",
        error: { message: expect.stringContaining("Wrong key") },
        sessionId: expect.any(String),
      },
    })
  expect(await statuses(eva, second!.id)).toMatchObject({ gathers, down: { state: "waiting", reason: "key" } })
  await eva.dropDeadLetter(gathers.deadLetter)
  expect(await statuses(eva, second!.id)).toMatchObject({ gathers: { state: "ended" } })
})

test("over HTTP the answers are the library's, and a user searches only their own sessions", async () => {
  const token = "a-token-for-the-operator"
  const eva = await start({ ...program, token })
  const { url } = await eva.listen({ port: 0 })
  const connect = (as: string) => {
    const client = createClient({ url, token: as })
    onTestFinished(() => client.close())
    return client
  }
  const operator = connect(token)
  await operator.publish({ topic: "/narrow", key: "a&b", id: "x", payload: { of: { id: "é&=" } } })
  const query = { key: "a&b", source: "operator", since: 0, where: { "of.id": "é&=" } }
  expect(await operator.inspect.history(query)).toMatchObject({ items: [{ id: "x" }] })
  await expect
    .poll(() => statuses(operator, "x"), PATIENTLY)
    .toMatchObject({ narrow: { state: "running", key: "one" } })
  expect(await operator.inspect.key("one")).toMatchObject({ unfinished: [{ subscriber: "narrow", topic: "/narrow" }] })

  const users = await Promise.all(
    ["ada", "bob"].map(async (id) => connect((await eva.tokens.create({ principal: { id } })).token)),
  )
  for (const user of users) await (await user.sessions.create({ agent: "chat" })).send("my secret")
  expect((await operator.sessions.list({ words: "secret" })).items).toHaveLength(2)
  expect((await users[0]!.sessions.list({ words: "secret" })).items).toMatchObject([{ owner: "ada" }])
  expect((await users[0]!.sessions.list({ words: "secret", owner: "bob" })).items).toEqual([])
})
