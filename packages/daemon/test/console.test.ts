import { type Client, createClient } from "@evabus/client"
import type { Paged } from "@evabus/core"
import { defineActor } from "@evabus/runtime"
import { describe, expect, onTestFinished, test, vi } from "vitest"
import { folder, serve, token } from "./harness.ts"

const MINUTE_MILLIS = 60_000

const codeOf = async (eva: Client): Promise<string> => (await eva.console.link()).url.split("code=")[1]!

const skip = (millis: number): void => {
  vi.setSystemTime(Date.now() + millis)
  onTestFinished(() => void vi.useRealTimers())
}

const everyPage = async <Item>(read: (after: string | undefined) => Promise<Paged<Item>>): Promise<Array<Item>> => {
  let page = await read(undefined)
  const items = [...page.items]
  while (page.next !== undefined) items.push(...(page = await read(page.next)).items)
  return items
}

const refused = { kind: "unauthenticated" }

describe("signing in", () => {
  test("a link works once, even across a restart, and neither it nor its pass holds the operator's token", async () => {
    const data = folder()
    const first = await serve({ data })
    const eva = createClient({ url: first.url, token })
    const code = await codeOf(eva)
    const tries = await Promise.allSettled([eva.console.signIn(code), eva.console.signIn(code)])
    const passes = tries.flatMap((each) => (each.status === "fulfilled" ? [each.value.token] : []))
    expect(passes).toHaveLength(1)
    expect(code + passes[0]!).not.toContain(token)

    await first.eva.close()
    const browser = createClient({ url: (await serve({ data })).url, token: passes[0]! })
    await expect(browser.console.signIn(code)).rejects.toThrow("was used already")
    expect(await browser.status()).toMatchObject({ subscriptions: [] })
  })

  test("a link expires in ten minutes, and a pass in twelve hours", async () => {
    const { url } = await serve()
    const eva = createClient({ url, token })
    const [early, late] = [await codeOf(eva), await codeOf(eva)]
    skip(9 * MINUTE_MILLIS)
    const browser = createClient({ url, token: (await eva.console.signIn(early)).token })
    skip(2 * MINUTE_MILLIS)
    await expect(eva.console.signIn(late)).rejects.toThrow("has expired")
    await browser.status()
    skip(12 * 60 * MINUTE_MILLIS)
    await expect(browser.status()).rejects.toMatchObject(refused)
  })

  test("a code is no token, a pass makes no link, and neither can be altered or used elsewhere", async () => {
    const { url } = await serve()
    const eva = createClient({ url, token })
    const code = await codeOf(eva)
    await expect(createClient({ url, token: code }).status()).rejects.toMatchObject(refused)
    await expect(createClient({ url, token: code.replace("link", "console") }).status()).rejects.toMatchObject(refused)
    const other = createClient({ url: (await serve({ token: "another" })).url, token: "none" })
    await expect(other.console.signIn(code)).rejects.toMatchObject(refused)

    const pass = await eva.console.signIn(code)
    await expect(eva.console.signIn(pass.token)).rejects.toMatchObject(refused)
    await expect(createClient({ url, token: pass.token }).console.link()).rejects.toThrow("operator's own token")
  })

  test("a user's token gets no link and no look into the store", async () => {
    const { url, eva } = await serve()
    const made = await eva.tokens.create({ principal: { id: "user" }, scope: { read: ["/**"] } })
    const user = createClient({ url, token: made.token })
    for (const call of [() => user.console.link(), () => user.inspect.history(), () => user.inspect.timers()]) {
      await expect(call()).rejects.toMatchObject({ kind: "permission_denied" })
    }
  })
})

describe("inspecting", () => {
  test("history pages backwards through all that matches, each event once", async () => {
    const { eva, url } = await serve()
    const topics = Array.from({ length: 3000 }, (_, index) => `/${index % 3}/${index % 7 === 0 ? "rare" : "usual"}`)
    for (let from = 0; from < topics.length; from += 500) {
      await eva.publish(topics.slice(from, from + 500).map((topic) => ({ topic })))
    }
    const { inspect } = createClient({ url, token })
    for (const pattern of ["/**", "/1/*", "/*/rare", "/none"]) {
      const backwards = await everyPage(async (after) => {
        const { items, next } = await inspect.history({ pattern, before: after ? +after : undefined, limit: 333 })
        return { items, ...(next && { next: `${next}` }) }
      })
      expect(backwards.toReversed()).toEqual(await Array.fromAsync(eva.events({ pattern, follow: false })))
    }
    const { head } = await eva.status()
    expect((await inspect.history({ after: head - 2 })).items.map(({ seq }) => seq)).toEqual([head, head - 1])
    await expect(inspect.history({ pattern: "orders" })).rejects.toThrow('must start with "/"')
    await expect(inspect.history({ limit: 1001 })).rejects.toThrow("from 1 to 1000")
  })

  test("a page of large events ends early, with the newest", async () => {
    const { eva } = await serve()
    for (const key of "abcde") await eva.publish({ topic: "/large", key, payload: "x".repeat(900_000) })
    const { items, next } = await eva.inspect.history()
    expect(items.map(({ key }) => key)).toEqual(["e", "d"])
    expect(next).toBe(items[1]!.seq)
  })

  test("every key and every timer is listed once, whether its state is in the journal or the table", async () => {
    const keeper = defineActor({
      on: "/keep",
      state: "",
      handle(_, ctx) {
        // Large enough that the journal is merged part of the way through.
        ctx.state = "x".repeat(100_000)
        ctx.timer.set("later", "1 day")
      },
      onTimer() {},
    })
    const { eva, url } = await serve({ actors: { keeper, keeper2: keeper } })
    const keys = ["", ...Array.from({ length: 30 }, (_, index) => `k ${10 + index}`), "\uff21", "😀"]
    for (const key of keys.toReversed()) await eva.publish({ topic: "/keep", key: key || undefined })
    await expect.poll(async () => (await eva.status()).timers, { timeout: 30_000 }).toBe(2 * keys.length)

    const { inspect } = createClient({ url, token })
    const listed = async (query: object): Promise<Array<string>> =>
      (await everyPage((after) => inspect.instances("keeper", { ...query, after }))).map(({ key }) => key)
    expect(await listed({ limit: 1 })).toEqual(keys)
    expect(await listed({})).toEqual(keys)
    expect(await listed({ prefix: "k 2", limit: 3 })).toEqual(keys.slice(11, 21))
    const timers = await everyPage((after) => inspect.timers({ after, limit: 7 }))
    expect(new Set(timers.map(({ id }) => id)).size).toBe(timers.length)
    expect(timers).toHaveLength(2 * keys.length)
    expect((await inspect.activity()).subscriptions).toContainEqual({ name: "keeper", attempts: keys.length })
  })
})
