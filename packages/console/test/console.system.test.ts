import { createClient } from "@evabus/client"
import { holdStore, type Runtime } from "@evabus/runtime"
import { mkdtempSync, readFileSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import type { Browser, Locator, Page } from "playwright-core"
import { build } from "tsdown"
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest"
import { launchPair } from "../../adapter-cluster/test/Nodes.ts"
import { startPostgres } from "../../adapter-postgres/test/Server.ts"
import { launch } from "./Browser.ts"
import { openShop, type World } from "./Shop.ts"

const patiently = { timeout: 30_000 }
const MARKUP = `<script>document.title = "owned"</script><img src=x onerror="document.title = 'owned'">`

let browser: Browser

beforeAll(async () => {
  await build({ filter: "console", logLevel: "warn" })
  browser = await launch()
}, 120_000)
afterAll(() => browser.close())

interface Visit {
  readonly page: Page
  readonly eva: Runtime
  readonly world: World
  readonly link: string
  readonly restart: (meanwhile?: (data: string) => Promise<unknown>) => Promise<Runtime>
}

/** A new shop, and a browser that has signed in to it. The test fails if the page throws or breaks its policy. */
const visit = async (): Promise<Visit> => {
  const data = mkdtempSync(join(tmpdir(), "evabus-console-"))
  const world = { mailIsDown: false, refunds: 0 }
  let eva = await openShop(data, world)
  const { url, token } = await eva.listen({ port: 0 })
  const page = await browser.newPage()
  const faults: Array<string> = []
  page.on("pageerror", ({ message }) => faults.push(message))
  page.on("console", (line) => /Content Security Policy|Trusted/u.test(line.text()) && faults.push(line.text()))
  page.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()))
  onTestFinished(async () => {
    await page.close()
    await eva.close()
    rmSync(data, { recursive: true })
    expect(faults).toEqual([])
  })

  const link = (await createClient({ url, token }).console.link()).url
  await page.goto(link)
  await page.getByRole("heading", { name: "Wiring" }).waitFor()
  const restart: Visit["restart"] = async (meanwhile) => {
    await eva.close()
    await page.getByText("Reconnecting").waitFor()
    await meanwhile?.(data)
    eva = await openShop(data, world)
    await eva.listen({ port: Number(new URL(url).port) })
    return eva
  }
  return { page, eva, world, link, restart }
}

const open = (page: Page, view: string): Promise<void> =>
  page.getByRole("navigation", { name: "Views" }).getByRole("link", { name: view }).click()

const button = (within: Page | Locator, name: string): Locator => within.getByRole("button", { name, exact: true })

const say = async (page: Page, text: string): Promise<void> => {
  await page.getByLabel("Message").fill(text)
  await expect.poll(() => button(page, "Send").isEnabled(), patiently).toBe(true)
  await page.getByLabel("Message").press("Enter")
}

test("a link signs in one browser, which stays signed in until it signs out", async () => {
  const { page, link } = await visit()
  expect(page.url()).not.toContain("code=")
  const headers = (await page.reload())!.headers()
  expect(headers["content-security-policy"]).toContain("default-src 'none'; script-src 'self';")
  await page.getByRole("group", { name: "Wiring" }).getByText("billing", { exact: true }).waitFor()

  const stranger = await browser.newPage()
  await stranger.goto(link)
  await stranger.getByText("This link was used already").waitFor()
  await stranger.close()

  await button(page, "Sign out").click()
  await page.reload()
  await page.getByRole("heading", { name: "Sign in to evabus" }).waitFor()
})

test("an event is published, shown as text, and followed through its trace to state and timers", async () => {
  const { page } = await visit()
  await page.keyboard.press("2")
  await page.getByText("No events yet").waitFor()
  await button(page, "Publish").click()
  const form = page.getByRole("dialog")
  await form.getByLabel("Topic").fill("/orders/placed")
  await form.getByLabel("Key").fill("<b>acme</b>")
  await form.getByLabel("Payload").fill("{ note")
  await button(form, "Publish").click()
  await form.getByText("The payload is not JSON").waitFor()
  await form.getByLabel("Payload").fill(JSON.stringify({ note: MARKUP }))
  await button(form, "Publish").click()
  await form.getByText("Stored as event").waitFor()
  await page.keyboard.press("Escape")

  const rows = page.getByRole("listbox").getByRole("option")
  await expect.poll(() => rows.count(), patiently).toBe(3)
  await page.keyboard.press("/")
  await page.keyboard.type("/*/paid\n")
  await expect.poll(() => rows.allTextContents(), patiently).toEqual([expect.stringContaining("<script>")])
  await page.getByRole("listbox").press("ArrowDown")
  await page.getByRole("listbox").press("Enter")
  await page.getByText("3 events over").waitFor()
  await page.reload()
  await expect
    .poll(() => rows.locator("code").allTextContents(), patiently)
    .toEqual(["/orders/placed", "/orders/paid", "/orders/shipped"])
  expect(JSON.parse(await page.locator(".json").innerText())).toEqual({ note: MARKUP })
  expect(await page.locator("main :is(script, img, b)").count()).toBe(0)

  await open(page, "Actors")
  await page.getByRole("row", { name: "<b>acme</b>" }).getByText('{"orders":1}').waitFor()
  await open(page, "Timers")
  await page.getByRole("row", { name: "in 3 d /eva/timer/ask-for-review" }).waitFor()
  await button(page, "Run now").click()
  await rows.getByText("/books/close").waitFor()
})

test("an event opens its own trace, though another sender chose the same ID", async () => {
  const { page, eva, link } = await visit()
  await eva.publish({ id: "1", topic: "/notes/first" })
  const { token } = await eva.tokens.create({ principal: { id: "ann" }, scope: { publish: ["/orders/**"] } })
  await createClient({ url: new URL(link).origin, token }).publish({ id: "1", topic: "/orders/placed" })
  await open(page, "Events")
  const rows = page.getByRole("listbox").getByRole("option")
  await rows.getByText("/orders/shipped").waitFor()
  await rows.getByText("/orders/placed").click()
  await page.getByRole("listbox").press("Enter")
  await page.getByText("3 events over").waitFor()
  await page.getByRole("heading", { name: "/orders/placed" }).waitFor()

  await rows.getByText("/orders/paid").click()
  await page.getByRole("complementary", { name: "Event" }).getByRole("link", { name: "1", exact: true }).click()
  expect(await rows.locator("code").allTextContents()).toEqual(["/orders/placed", "/orders/paid", "/orders/shipped"])
})

test("every view says that the store is held, until it is released", async () => {
  const { page, restart } = await visit()
  const eva = await restart((data) => holdStore({ data }))
  await page.getByRole("row", { name: "billing held" }).waitFor()
  await open(page, "Inbox")
  const notice = page.getByText("The store was restored, and is held")
  expect(await notice.textContent()).toContain("eva release")
  await eva.admin.release()
  await notice.waitFor({ state: "detached" })
})

test("a renamed actor says how to hand its state over, and resuming it without that asks first", async () => {
  const { page, eva: before, world, restart } = await visit()
  await before.invoke({ target: { agent: "billing" }, key: "acme" })
  world.billing = "invoices"
  const eva = await restart()
  const notice = page.getByText("eva orphans rename billing invoices")
  await notice.waitFor()
  await page.getByRole("row", { name: "invoices paused" }).getByRole("link", { name: "invoices" }).click()
  const asked: Array<string> = []
  page.once("dialog", (dialog) => (asked.push(dialog.message()), void dialog.dismiss()))
  await button(page, "Resume").click()
  expect(asked).toEqual(["Resume invoices on an empty state, without that of billing?"])
  await eva.admin.renameOrphan("billing", { to: "invoices" })
  await notice.waitFor({ state: "detached" })
})

test("a chat streams replies as text, stops a turn, runs a tool once it is allowed, and outlives a restart", async () => {
  const { page, world, restart } = await visit()
  await open(page, "Sessions")
  await button(page, "New session").click()
  const thread = page.getByRole("log")
  await say(page, MARKUP)
  await thread.getByText(`You said: ${MARKUP}`).waitFor()
  expect(await page.locator("main :is(script, img)").count()).toBe(0)
  await say(page, "Take your time")
  await thread.getByText("Let me think").waitFor()
  await button(page, "Stop").click()
  await thread.getByText("The turn was cancelled.").waitFor()
  await say(page, "I want a refund")
  await thread.getByText("Run refund?").waitFor()

  await restart()
  await page.getByText("Connected").waitFor()
  expect(world.refunds).toBe(0)
  await button(thread, "Allow").click()
  await thread.getByText("I have refunded $49.00").waitFor()
  expect(world.refunds).toBe(1)
  expect(await thread.getByText("I want a refund").count()).toBe(1)
  await thread.getByRole("link", { name: "Open subagent" }).click()
  await page.getByRole("link", { name: "Called by support" }).waitFor()
})

test("a file in a transcript is saved under its name", async () => {
  const { page, eva } = await visit()
  const session = await eva.sessions.create()
  await session.send([{ type: "file", mediaType: "text/html", name: "page.html", data: btoa(MARKUP) }])
  await page.evaluate(`location.hash = "#/sessions?id=${session.id}"`)
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "page.html").click()])
  expect([download.suggestedFilename(), readFileSync(await download.path(), "utf8")]).toEqual(["page.html", MARKUP])
})

test("the inbox settles approvals and questions from any session", async () => {
  const { page, eva, world } = await visit()
  const ask = async (text: string) => {
    const session = await eva.sessions.create()
    await session.send(text)
    return async () => JSON.stringify((await session.state()).messages.at(-1))
  }
  const [allowed, denied, asked] = [await ask("A refund"), await ask("Another refund"), await ask("Please replace it")]
  await open(page, "Inbox")
  await button(page, "Allow").first().click()
  await expect.poll(allowed, patiently).toContain("I have refunded")
  await expect.poll(() => button(page, "Deny").count(), patiently).toBe(1)
  await button(page, "Deny").click()
  await expect.poll(denied, patiently).toContain("not approved")
  await button(page, "Express").click()
  await expect.poll(asked, patiently).toContain("Noted: Express")
  await page.getByText("Nothing waits for you").waitFor()
  expect(world.refunds).toBe(1)
})

test("an approval card keeps none of its input out of sight, and spells out hidden characters", async () => {
  const { page, eva } = await visit()
  await (await eva.sessions.create()).send(JSON.stringify({ note: "long ".repeat(2000), to: "ann\u200b" }))
  await open(page, "Inbox")
  const input = page.locator(".request .json")
  expect(await input.textContent()).toContain(`"to": "ann\\u200b"`)
  const [last, allow] = [await input.locator(".text").last().boundingBox(), await button(page, "Allow").boundingBox()]
  expect(last!.y).toBeLessThan(allow!.y)
})

test("a dead letter is found from the overview, and retried", async () => {
  const { page, eva, world } = await visit()
  world.mailIsDown = true
  await eva.publish({ topic: "/orders/placed" })
  await page.getByText("1 dead").waitFor()
  await page.getByRole("row", { name: "mailer" }).getByRole("link", { name: "1", exact: true }).click()
  await page.getByText("The mail server refused the key.").waitFor()
  world.mailIsDown = false
  await button(page, "Retry").click()
  await page.getByText("No dead letters").waitFor()
  await expect
    .poll(async () => (await eva.inspect.activity()).subscriptions, patiently)
    .toContainEqual({ name: "mailer", attempts: 2 })
  expect((await eva.deadLetters()).items).toEqual([])
})

test("a paused actor shows its backlog, and works it off when resumed", async () => {
  const { page, eva } = await visit()
  await open(page, "Actors")
  await button(page, "Pause").click()
  await button(page, "Resume").waitFor()
  await eva.publish({ topic: "/orders/placed", key: "acme" })
  await page.getByText("1 event, 0 running").waitFor()
  expect(await eva.state("billing", "acme")).toEqual({ orders: 0 })
  await button(page, "Resume").click()
  await page.getByRole("row", { name: "acme" }).getByText('{"orders":1}').waitFor()
})

test("a workflow is in the graph, and its page counts the runs that wait", async () => {
  const { page, eva } = await visit()
  await eva.publish({ topic: "/returns/opened", key: "acme" })
  await page.locator(".node.workflow").click()
  await page.getByRole("heading", { name: "returns" }).waitFor()
  await expect.poll(() => page.locator("section.item").innerText(), patiently).toMatch(/Waiting\s+1 run/u)
})

test("with 100,000 events the page holds only a screenful, scrolls back with no gap, and finds an old one", async () => {
  const { page, eva } = await visit()
  await eva.publish({ topic: "/needle" })
  await open(page, "Events")
  for (let batch = 0; batch < 100; batch++) {
    await eva.publish(Array.from({ length: 1000 }, (_, index) => ({ topic: "/hay", payload: batch * 1000 + index })))
  }
  const payloads = async (): Promise<Array<number>> =>
    (await page.locator("[role=option] code:last-child").allTextContents()).map(Number)
  await expect.poll(async () => (await payloads())[0], patiently).toBe(99_999)

  await page.getByRole("listbox").hover()
  const scrolled = async (): Promise<number | undefined> => (await page.mouse.wheel(0, 50_000), (await payloads())[0])
  await expect.poll(scrolled, patiently).toBeLessThan(97_000)
  const shown = await payloads()
  expect(shown.length).toBeLessThan(60)
  expect(shown).toEqual(shown.map((_, index) => shown[0]! - index))

  await page.getByLabel("Pattern").fill("/needle")
  await page.keyboard.press("Enter")
  await page.getByRole("option", { name: "/needle" }).waitFor()
})

test("a cluster's nodes show with what each owns, and the survivor of a kill with all of it", async () => {
  const server = await startPostgres()
  onTestFinished(() => server[Symbol.asyncDispose]())
  const [a, b] = await launchPair({}, await server.database())
  const page = await browser.newPage()
  onTestFinished(() => page.close())
  await page.goto((await a.eva.console.link()).url)
  const row = (address: string): Promise<Array<string>> =>
    page.getByRole("row").filter({ hasText: address }).getByRole("cell").allTextContents()
  for (const { address } of [a, b])
    await expect.poll(() => row(address), patiently).toEqual([address, "answering", "8"])
  b.child.kill("SIGKILL")
  await expect.poll(() => row(a.address), patiently).toEqual([a.address, "answering", "16"])
})
