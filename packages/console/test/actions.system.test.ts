import type { Runtime } from "@evabus/runtime"
import { expect, onTestFinished, test } from "vitest"
import { range } from "./Shop.ts"
import { ask, button, goTo, link, open, patiently, pressGuarded, say, section, visit } from "./Visit.ts"

const countOf = async (eva: Runtime, pattern: string): Promise<number> =>
  (await eva.inspect.history({ pattern })).items.length

const deadOf = async (eva: Runtime): Promise<number> =>
  (await eva.status()).subscriptions.find(({ name }) => name === "mailer")!.deadLetters

/** Publishes an event for the mailer under each key, and waits until it has `dead` dead letters. */
const bounce = async (eva: Runtime, keys: ReadonlyArray<string>, dead = keys.length): Promise<void> => {
  await eva.publish(keys.map((key) => ({ topic: "/tickets/answered", key })))
  await expect.poll(() => deadOf(eva), patiently).toBe(dead)
}

test("a request that someone else settles keeps its place, so a click cannot allow the next", async () => {
  const { page, eva, world } = await visit()
  for (const order of [1, 2]) await ask(eva, JSON.stringify({ order }))
  await open(page, "Inbox")
  const allow = button(page, "Allow")
  await allow.first().hover()
  const places = async () => Promise.all((await allow.all()).map((each) => each.boundingBox()))
  const before = await places()
  const { sessionId, requestId } = (await eva.approvals.list()).items[0]!
  await eva.approvals.answer({ sessionId, requestId, decision: "deny" })
  await page.getByText("Settled elsewhere.").waitFor()
  expect(await places()).toEqual(before)
  await page.mouse.down()
  await page.mouse.up()
  await pressGuarded(button(page, "Deny").last())
  await page.getByRole("main").getByText("Denied.").waitFor()
  expect(world.refunds).toBe(0)
})

test("a Deny that lost to an Allow says so, also after a reload", async () => {
  const { page, eva } = await visit()
  await ask(eva, "{}")
  const { sessionId, requestId } = (await eva.approvals.list()).items[0]!
  await open(page, "Inbox")
  await page.route(
    ({ pathname }) => pathname.includes(sessionId) || pathname.includes("/approvals"),
    async (route) => {
      if (route.request().method() !== "GET") await eva.approvals.answer({ sessionId, requestId, decision: "allow" })
      await route.continue()
    },
  )
  await pressGuarded(button(page, "Deny"))
  await page.locator(".request .verdict.bad").getByText(/allow/iu).waitFor()
  await page.reload()
  await button(page, "Results").click()
  expect(await section(page, "Results").innerText()).toMatch(/Deny refund for support.*allow/isu)
})

test("an approval card says whose it is, spells out hidden characters, and shows all before it can be allowed", async () => {
  const { page, eva } = await visit()
  await ask(eva, JSON.stringify({ note: "long ".repeat(2000), to: "ann\u200b" }), "acme")
  await open(page, "Inbox")
  const card = page.getByRole("article")
  expect(await card.innerText()).toMatch(/owner operator\s+acme.*10,002 characters.*"ann\\u200b"/su)
  expect((await card.boundingBox())!.height).toBeLessThan(400)
  expect(await button(card, "Allow").count()).toBe(0)
  await button(card, "Show all, to allow").click()
  const [last, allow] = [await card.locator("dd").last().boundingBox(), await button(card, "Allow").boundingBox()]
  expect(last!.y).toBeLessThan(allow!.y)
  expect(await card.locator("dd").first().textContent()).toHaveLength(10_002)
})

test("a dead letter shows its stack, and says whether its retry worked or its drop was refused", async () => {
  const { page, eva, world } = await visit()
  world.mailIsDown = true
  await bounce(eva, ["nobody", "ada", "bob"])
  await link(page.getByRole("row", { name: "mailer" }), "3").click()
  world.mailIsDown = false
  const letter = (key: string) => page.getByRole("article").filter({ has: link(page, key) })
  await section(page, "By actor and error").waitFor()
  await letter("nobody").getByText("Stack").click()
  expect(await letter("nobody").locator("pre").first().innerText()).toContain("Shop.ts")
  await pressGuarded(button(letter("nobody"), "Retry"))
  await letter("nobody").getByText("It failed again: There is no mailbox").waitFor()
  await pressGuarded(button(letter("ada"), "Retry"))
  await letter("ada").getByText("Handled.").waitFor()

  await pressGuarded(button(letter("bob"), "Drop"))
  await eva.retryDeadLetter((await eva.deadLetters({ key: "bob" })).items[0]!.id)
  await button(page.getByRole("dialog"), "Drop").click()
  await letter("bob").locator(".verdict.bad").waitFor()
})

test("a double click acts once", async () => {
  const { page, eva } = await visit()
  const slowly = { delay: 40 }
  await open(page, "Events")
  await button(page, "Publish").click()
  await page.getByRole("dialog").getByLabel("Topic").fill("/note")
  await button(page.getByRole("dialog"), "Publish").dblclick(slowly)
  await page.getByRole("dialog").getByText("Stored as event").waitFor()
  await page.keyboard.press("Escape")
  await open(page, "Sessions")
  await button(page, "New session").dblclick(slowly)
  await page.getByText("Say something to support").waitFor()
  await open(page, "Actors")
  await button(page, "Pause").dblclick(slowly)
  await expect.poll(() => button(page, "Resume").isEnabled(), patiently).toBe(true)

  expect(await countOf(eva, "/note")).toBe(1)
  expect((await eva.sessions.list()).items).toHaveLength(1)
  expect((await eva.status()).subscriptions.find(({ name }) => name === "billing")!.state).toBe("paused")
})

test("what is sent again after a lost answer happens once", async () => {
  const { page, eva, proxy } = await visit()
  const unknown = page.getByText("It may or may not have been done").first()
  await open(page, "Timers")
  proxy.loses = /\/v1\//u
  await button(page, "Run now").click()
  await unknown.waitFor()
  proxy.loses = undefined
  await button(page, "Run now").click()
  await page.getByRole("heading", { name: "Trace" }).waitFor()
  expect(await countOf(eva, "/books/close")).toBe(1)

  const session = await eva.sessions.create()
  await goTo(page, `#/sessions?id=${session.id}`)
  proxy.loses = /\/v1\/session\//u
  await say(page, "Hello")
  await unknown.waitFor()
  proxy.loses = undefined
  await page.reload()
  await button(page, "Send").click()
  await expect.poll(() => page.getByLabel("Message").inputValue(), patiently).toBe("")
  await session.send("Bye")
  await page.getByText("You said: Bye").waitFor()
  expect(await page.locator(".said").allInnerTexts()).toEqual(["Hello", "Bye"])
})

test("a group of dead letters is counted first, and its retry takes only what was counted", async () => {
  const { page, eva, world } = await visit()
  world.mailIsDown = true
  await bounce(eva, [...range(300).map(String), "nobody-1", "nobody-2"])
  await open(page, "Dead letters")
  const groups = section(page, "By actor and error").getByRole("listitem")
  await expect.poll(() => groups.locator(".tally").allInnerTexts(), patiently).toEqual(["300", "2"])
  await button(groups.first(), "Retry all").click()
  await page.getByRole("dialog", { name: "Retry 300 dead letters?" }).waitFor()
  await bounce(eva, ["late"], 303)
  world.mailIsDown = false
  await pressGuarded(button(page, "Retry 300 dead letters"))
  await section(page, "Bulk actions").getByText("300 sent again").waitFor()
  const left = (await eva.deadLetters()).items.map(({ event }) => event.key)
  expect(left).toEqual(["nobody-1", "nobody-2", "late"])
})

test("a bulk retry shows its progress, and leaves the rest alone when it is stopped", async () => {
  const { page, eva, world } = await visit()
  const [letters, mended] = [6000, Promise.withResolvers<void>()]
  world.mailIsDown = true
  await bounce(eva, range(letters).map(String))
  Object.assign(world, { mailIsDown: false, mailing: () => mended.promise })
  await open(page, "Dead letters")
  await button(page, "Retry all that match").click()
  await pressGuarded(button(page, "Retry 6,000 dead letters"))
  const bulk = section(page, "Bulk actions")
  const shown = async (): Promise<number> => Number(await bulk.getByRole("progressbar").getAttribute("aria-valuenow"))
  await expect.poll(shown, patiently).toBeGreaterThan(0)
  await button(bulk, "Stop").click()
  await bulk.getByText("stopped", { exact: true }).waitFor()
  mended.resolve()
  expect(await shown()).toBeLessThan(letters)
  await expect.poll(async () => (await deadOf(eva)) + (await shown()), patiently).toBe(letters)
})

test("the runs of one tenant are cancelled in bulk", async () => {
  const { page, eva } = await visit()
  await eva.publish(["acme", "acme", "globex"].map((tenant, n) => ({ topic: "/returns/opened", key: `${n}`, tenant })))
  const waiting = async () => (await eva.runs.list({ status: "waiting" })).items.map(({ tenant }) => tenant)
  await expect.poll(waiting, patiently).toHaveLength(3)
  await open(page, "Runs")
  await link(page, "acme").first().click()
  await expect.poll(() => page.getByLabel("Tenant", { exact: true }).inputValue(), patiently).toBe("acme")
  await button(page, "Cancel all that match").click()
  await pressGuarded(button(page, "Cancel 2 runs"))
  await expect.poll(waiting, patiently).toEqual(["globex"])
})

test("an emptied last page leads to the first, and does not say that nothing waits", async () => {
  const { page, eva, world } = await visit()
  world.mailIsDown = true
  await bounce(eva, range(26).map(String))
  await open(page, "Dead letters")
  await link(page, "Next page").click()
  const letters = page.getByRole("article")
  await expect.poll(() => letters.count(), patiently).toBe(1)
  await eva.dropDeadLetter((await letters.getAttribute("aria-label"))!)
  await button(page, "Clear 1 settled").click()
  await expect.poll(() => letters.count(), patiently).toBe(25)
  await expect.poll(() => page.url(), patiently).not.toContain("after")
})

test("seven tabs with a streaming chat each leave the browser free to act", async () => {
  const { page, eva } = await visit()
  for (const number of range(7)) {
    // Each has a budget of its own.
    const session = await eva.sessions.create({ tenant: `tenant-${number}` })
    await session.post("Take your time")
    // Closing the shop would wait for the reply.
    onTestFinished(() => session.cancel())
    const tab = await page.context().newPage()
    await tab.goto(page.url().replace("#/overview", `#/sessions?id=${session.id}`))
    await tab.getByText("Let me think").waitFor()
  }
  await open(page, "Actors")
  await button(page, "Pause").click()
  await button(page, "Resume").waitFor()
})

test("while the daemon hangs, the console says so and shows no rate, and looks further back after an outage", async () => {
  const { page, eva, proxy, restart } = await visit()
  await eva.publish(range(300).map((payload) => ({ topic: "/hay", payload })))
  const rate = page.getByRole("link", { name: "Events a second" }).locator("strong")
  await expect.poll(() => rate.innerText(), patiently).toMatch(/^\d/u)
  proxy.hangs = true
  await page.getByText(/No answer since [\d:]+ GMT\+9/u).waitFor()
  await expect.poll(() => rate.innerText(), patiently).toBe("–")
  proxy.hangs = false
  await page.getByText("Connected").waitFor()

  const older = /\/v1\/history.*before=/u
  const failed = page.waitForEvent("requestfailed", (request) => older.test(request.url()))
  await page.route(older, (route) => route.abort())
  await open(page, "Events")
  await page.getByRole("option").first().hover()
  await page.mouse.wheel(0, 10_000)
  await failed
  await restart()
  await page.unroute(older)
  await page.getByText("Paused · 300 events").waitFor()
})
