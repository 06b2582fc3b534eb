import { type Runtime, scriptedModel } from "@evabus/runtime"
import { cpSync } from "node:fs"
import { describe, expect, test } from "vitest"
import { logged, start, tempDir, until } from "./Fakes.ts"
import { PLATFORMS, posted, texts } from "./Platforms.ts"

const silent = scriptedModel(() => new Promise<never>(() => {}))

const count = async (eva: Runtime, type: string): Promise<number> =>
  (await logged(eva, `/eva/session/*/${type}`)).length

describe.each(PLATFORMS)("$name", ({ name, make, holds }) => {
  test("a repeated delivery makes one turn", async () => {
    const fake = await make()
    const eva = await start(fake.channel)
    for (const [id, text] of [
      [1, "once"],
      [1, "once"],
      [2, "10:30:00"],
    ] as const)
      await fake.say(eva, id, text)
    await posted(fake, 1)
    expect(texts(fake)).toEqual(["once", "10:30:00"])
  })

  test.each([
    ["after the acknowledgement", false],
    ["before the acknowledgement arrives", true],
  ])("a kill %s loses and doubles nothing", async (_, isSentAgain) => {
    const [fake, data, left] = [await make(), tempDir(), tempDir()]
    const first = await start(fake.channel, { model: silent }, data, { limits: { drain: 0 } })
    await fake.say(first, 1, "once")
    // The files as they are at this instant are what a kill would leave.
    cpSync(data, left, { recursive: true })
    await first.close()
    const second = await start(fake.channel, {}, left)
    if (isSentAgain) await fake.say(second, 1, "once")
    await fake.say(second, 2, "end")
    await posted(fake, 1)
    expect(texts(fake)).toEqual(["once", "end"])
  })

  if (holds)
    test("a message that is sent as the connection drops arrives once", async () => {
      const fake = await make()
      const eva = await start(fake.channel)
      await fake.say(eva, 1, "one")
      await until(() => expect(texts(fake)).toEqual(["one"]))
      fake.drop?.()
      await fake.say(eva, 2, "two")
      await fake.say(eva, 3, "end")
      await posted(fake, 2)
      expect(texts(fake)).toEqual(["one", "two", "end"])
    })

  if (!name.startsWith("onebot"))
    test("a sign of progress shows while a turn runs, and a reaction is then taken off", async () => {
      const [fake, { promise, resolve }] = [await make(), Promise.withResolvers<string>()]
      await fake.say(await start(fake.channel, { model: scriptedModel(() => promise) }), 1, "go")
      const signs = () => fake.api.asides.map(({ path }) => path).filter((path) => !path.includes("users"))
      await until(() => expect(signs()).not.toEqual([]))
      resolve("done")
      await posted(fake, 0)
      if (signs()[0]!.includes("reactions")) await until(() => expect(signs()[1]).toMatch(/^DELETE|remove$/u))
      expect(fake.api.refused).toEqual([])
    })

  test("a long reply arrives whole and in order, through any rate limit", async () => {
    const fake = await make()
    const words = Array.from({ length: 4000 }, (_, index) => `w${index}`)
    const eva = await start(fake.channel, { model: scriptedModel(() => words.join(" ")) })
    fake.throttle?.()
    await fake.say(eva, 1, "go")
    await until(() => expect(texts(fake).join(" ").split(/\s+/u)).toEqual(words))
    expect(fake.posts().length).toBeGreaterThan(1)
    expect(fake.api.refused).toHaveLength(fake.throttle ? 1 : 0)
  })

  test("an approval by the wrong person runs nothing", async () => {
    const fake = await make()
    const approver = `${name.split(" ")[0]}:8`
    const eva = await start(fake.channel, { approvals: { approvers: [approver] } })
    await fake.say(eva, 1, "refund")
    await posted(fake, 0)
    const allow = fake.allowOf(fake.posts()[0])
    await fake.press(eva, 7, allow)
    await fake.press(eva, 8, allow)
    await until(() => expect(texts(fake)).toContain("Result: refunded"))
    expect(await logged(eva, "/eva/session/*/input.resolved")).toMatchObject([{ by: approver }])
    expect(await count(eva, "tool.started")).toBe(1)
  })

  test("each built-in command works, and none reaches the model", async () => {
    const fake = await make()
    const eva = await start(fake.channel)
    let id = 0
    const answerTo = async (text: string): Promise<string> => {
      const index = fake.posts().length
      await fake.say(eva, ++id, text)
      return posted(fake, index)
    }
    expect(await answerTo("/help")).toMatch(/\/help[^]*\/new[^]*\/cancel[^]*\/compact[^]*\/status/u)
    await answerTo("refund")
    expect(await answerTo("/status")).toContain("helper is waiting for approval of refund")
    await answerTo("/cancel")
    await until(() => expect(texts(fake).slice(3).toSorted()).toEqual(["Cancelled.", "The request was withdrawn."]))
    expect(await answerTo("/compact")).toContain("summarised")
    await until(async () => expect(await count(eva, "turn.completed")).toBe(2))
    expect(await count(eva, "context.compacted")).toBe(1)
    expect(await answerTo("/new")).toBe("Started a new conversation.")
    expect(await answerTo("/status")).toContain("Turns: 0")
    expect([await count(eva, "session.created"), await count(eva, "user.message")]).toEqual([2, 2])
  })
})
