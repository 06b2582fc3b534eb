import { createClient } from "@evabus/client"
import { holdStore } from "@evabus/runtime"
import { readFileSync } from "node:fs"
import { expect, onTestFinished, test } from "vitest"
import { keysOf, launchPair } from "../../adapter-cluster/test/Nodes.ts"
import { startPostgres } from "../../adapter-postgres/test/Server.ts"
import { PHONE } from "./Browser.ts"
import { startProxy } from "./Proxy.ts"
import { fillShop, range } from "./Shop.ts"
import {
  ask,
  button,
  goTo,
  link,
  MARKUP,
  newPage,
  open,
  patiently,
  pressGuarded,
  say,
  section,
  visit,
} from "./Visit.ts"

test("a link signs in one browser, at the address that it wanted, until it signs out", async () => {
  const { page, proxy, newLink } = await visit()
  expect(page.url()).toBe(`${proxy.url}/console/#/overview`)
  const headers = (await page.reload())!.headers()
  expect(headers["content-security-policy"]).toContain("default-src 'none'; script-src 'self';")
  await page.getByRole("group", { name: "Wiring" }).getByText("billing", { exact: true }).waitFor()

  await button(page, "Sign out").click()
  const wanted = `${proxy.url}/console/#/dead-letters?agent=mailer`
  await page.goto(wanted)
  await page.reload()
  await page.getByText("npx eva console").waitFor()
  const [used, tab] = [await newLink(), await page.context().newPage()]
  await tab.goto(used)
  await tab.getByRole("heading", { name: "Dead letters", exact: true }).waitFor()
  expect(tab.url()).toBe(wanted)

  const stranger = await newPage(proxy.url)
  await stranger.goto(used)
  await stranger.getByText("This link was used already").waitFor()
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
  const { page, eva, proxy } = await visit()
  await eva.publish({ id: "1", topic: "/notes/first" })
  const { token } = await eva.tokens.create({ principal: { id: "ann" }, scope: { publish: ["/orders/**"] } })
  await createClient({ url: proxy.url, token }).publish({ id: "1", topic: "/orders/placed" })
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
  await button(page, "Resume").click()
  await page.getByRole("dialog").getByText("an empty state, without that of billing").waitFor()
  await page.keyboard.press("Escape")
  await eva.admin.renameOrphan("billing", { to: "invoices" })
  await notice.waitFor({ state: "detached" })
})

test("a chat streams replies, stops a turn, runs a tool once it is allowed, and outlives a restart", async () => {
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
  await thread.getByText("Turn 2 was stopped").waitFor()
  await say(page, "I want a refund")
  await thread.getByText("Run refund?").waitFor()

  await restart()
  expect(world.refunds).toBe(0)
  await pressGuarded(button(thread, "Allow"))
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
  await goTo(page, `#/sessions?id=${session.id}`)
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "page.html").click()])
  expect([download.suggestedFilename(), readFileSync(await download.path(), "utf8")]).toEqual(["page.html", MARKUP])
})

test("the inbox settles approvals and questions from any session", async () => {
  const { page, eva, world } = await visit()
  const begin = async (text: string) => {
    const session = eva.sessions.open(await ask(eva, text))
    return async () => JSON.stringify((await session.state()).messages.at(-1))
  }
  const [allowed, denied, asked] = [
    await begin("A refund"),
    await begin("Another refund"),
    await begin("Please replace it"),
  ]
  await open(page, "Inbox")
  await pressGuarded(button(page, "Allow").first())
  await expect.poll(allowed, patiently).toContain("I have refunded")
  await pressGuarded(button(page, "Deny").last())
  await expect.poll(denied, patiently).toContain("not approved")
  await pressGuarded(button(page, "Express"))
  await expect.poll(asked, patiently).toContain("Noted: Express")
  await button(page, "Clear 3 settled").click()
  await page.getByText("Nothing waits for you").waitFor()
  expect(world.refunds).toBe(1)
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

test("a transcript keeps stopped text, retries, endings, its waking event and a draft across a reload", async () => {
  const { page, eva } = await visit()
  const { seq } = await eva.publish({ topic: "/tickets/opened", key: "ada", payload: "Fail once" })
  await open(page, "Sessions")
  await page.getByRole("link", { name: "support ada" }).click()
  const thread = page.getByRole("log")
  await thread.getByText("Turn 1 was answered").waitFor()
  await say(page, "Take your time")
  await thread.getByText("Let me think").waitFor()
  await button(page, "Stop").click()
  await thread.getByText("Turn 2 was stopped").waitFor()
  await page.getByLabel("Message").fill("Half a thought")

  await page.reload()
  await thread.getByText("Turn 2 was stopped").waitFor()
  await expect
    .poll(() => thread.innerText(), patiently)
    .toMatch(
      /Woken by \/tickets\/opened · [\d:]+ GMT\+9.*tried again after .*overloaded.*Turn 1 was answered.*Let me think\s+This reply was not finished/su,
    )
  expect(await link(thread, "/tickets/opened").getAttribute("href")).toBe(`#/trace?id=%23${seq}`)
  expect(await page.getByLabel("Message").inputValue()).toBe("Half a thought")
})

test("a reply is drawn as Markdown in its own direction, with no image, HTML or link to a script", async () => {
  const { page, eva } = await visit()
  const reply = [
    "## Tea &amp; cake",
    "| Item |\n| --- |\n| **Kettle** |",
    "```\nlet x\n```",
    "![chart](/leak.png) [run](javascript:alert(1)) [in](#/inbox) [out](https://example.com/)",
    MARKUP,
    "שלום, עולם!",
  ]
  await goTo(page, `#/sessions?id=${await ask(eva, `Repeat: ${reply.join("\n\n")}`)}`)
  const drawn = page.locator(".reply .markdown")
  await drawn.getByRole("heading", { name: "Tea & cake" }).waitFor()
  expect(await drawn.locator("td strong").innerText()).toBe("Kettle")
  expect(await drawn.innerText()).toContain(MARKUP)
  expect(await drawn.locator("img, script").count()).toBe(0)
  expect(await drawn.getByRole("link").allInnerTexts()).toEqual(["out"])
  const style = (selector: string): string => `getComputedStyle(document.querySelector(".markdown ${selector}"))`
  expect(await page.evaluate(`${style("pre code")}.fontFamily`)).toContain("monospace")
  expect(await page.evaluate(`${style("> p:last-child")}.direction`)).toBe("rtl")
})

test("a key's page leads to all that it has, and to who has not handled an event", async () => {
  const { page, eva, world } = await visit()
  await fillShop(eva, world)
  await page.keyboard.press("f")
  await page.getByLabel("What to find").fill("ada@example.com")
  await page.keyboard.press("Enter")
  await page.getByText("Nothing without a tenant has this key").getByRole("link", { name: "acme" }).click()
  await section(page, "State").getByText('{"orders":1}').waitFor()
  expect(await section(page, "Unfinished").innerText()).toMatch(
    /returns.*waiting for "parcel".*stock.*retrying at .*The warehouse does not answer.*support.*waiting for a person/su,
  )
  await section(page, "Timers").getByText("in 1 d 11 h").waitFor()

  const follow = async (part: string, name: string | RegExp, arrived: string): Promise<void> => {
    await section(page, part).getByRole("link", { name }).first().click()
    await page.getByText(arrived).first().waitFor()
    await page.goBack()
  }
  await follow("Runs", /^returns:/u, "print label")
  await follow("Sessions", /^s_/u, "Woken by")
  await follow("Dead letters", /^mailer:/u, "npx eva repro mailer:")
  await link(section(page, "Events"), "Open").click()
  await page.getByRole("option", { name: "/orders/placed" }).dblclick()
  await expect
    .poll(() => page.locator(".subscriber").allInnerTexts(), patiently)
    .toEqual([
      expect.stringMatching(/billing done/u),
      expect.stringMatching(/mailer dead letter .*refused the key/u),
      expect.stringMatching(/shipping done/u),
    ])

  await open(page, "Overview")
  await link(page, "1 key blocked").click()
  await link(page.locator(".facts"), "acme").click()
  await page.getByText("1 request in the inbox").waitFor()
  expect(await page.getByRole("main").innerText()).not.toMatch(/globex|customer-/u)
  await link(section(page, "Runs"), "ada@example.com").click()
  await page.getByRole("heading", { name: "ada@example.com" }).waitFor()
})

test("a filter is in the address, and holds after a reload", async () => {
  const { page, eva, world } = await visit()
  await fillShop(eva, world)
  const cases = [
    ["Events", "Payload", "order=A-1042", "where=order%3DA-1042", "[role=option]", 4],
    ["Sessions", "Words", "replace", "words=replace", ".picker > a", 1],
    ["Inbox", "Tenant", "acme", "tenant=acme", ".request", 1],
    ["Dead letters", "To", "2020-01-01T09:00", "until=2020-01-01T00:00:00Z", ".empty", 1],
    ["Runs", "Tenant", "acme", "tenant=acme", "tbody tr", 1],
    ["Timers", "Key", "customer-4", "key=customer-4", "[aria-label=Pending] tbody tr", 1],
    ["Cost", "Tenant", "globex", "tenant=globex", "tbody tr", 1],
  ] as const
  for (const [view, label, text, query, rows, count] of cases) {
    await open(page, view)
    await page.getByRole("heading", { name: view, exact: true }).waitFor()
    const field = page.getByLabel(label, { exact: true })
    await field.fill(text)
    await field.press("Enter")
    await expect.poll(() => page.url().split("?")[1], patiently).toBe(query)
    await page.reload()
    await expect.poll(async () => [query, await page.locator(rows).count()], patiently).toEqual([query, count])
    expect(await field.inputValue()).toBe(text)
  }
})

test("after a prune, a trace draws siblings side by side", async () => {
  const { page, eva, world } = await visit()
  world.mailIsDown = true
  const { seq } = await eva.publish({ topic: "/orders/placed" })
  await page.getByText("1 dead").waitFor()
  await eva.dropDeadLetter(`mailer:${seq + 1}`)
  await expect.poll(async () => (await eva.status()).subscriptions.filter(({ backlog }) => backlog > 0)).toEqual([])
  await eva.admin.prune({ rules: [{ pattern: "/orders/paid", maxAge: 0 }] })
  await goTo(page, `#/trace?id=%23${seq}`)
  await expect.poll(() => page.getByText("cause deleted").count(), patiently).toBe(2)
  expect(await page.locator(".branch").count()).toBe(0)
})

test("a run shows its journal, progress and wait, and undoes its steps when it is cancelled", async () => {
  const { page, eva, world } = await visit()
  const { seq } = await eva.publish({ topic: "/returns/opened", key: "ada" })
  await page.locator(".node.workflow").click()
  await link(page, "Show runs").click()
  await link(page, `returns:${seq}`).click()
  await section(page, "Waits for").getByText("Times out in 1 d 11 h").waitFor()
  expect(await section(page, "Journal").innerText()).toMatch(/print label.*DHL-7731.*2 of 2 items done.*parcel/su)
  await button(page, "Cancel run").click()
  await button(page.getByRole("dialog"), "Cancel run").click()
  await section(page, "Journal").getByText("The run was cancelled").waitFor()
  await page.getByRole("main").getByText("Cancelled.", { exact: true }).waitFor()
  expect(world.undone).toBe(1)
})

test("cost is charted by tenant, and a budget is raised", async () => {
  const { page, eva } = await visit()
  for (const tenant of ["acme", "acme", "globex"]) await ask(eva, "Hello", tenant)
  await open(page, "Cost")
  await page.getByLabel("Group by").selectOption("tenant")
  await page.getByRole("img", { name: "$0.14 acme: $0.10 globex: $0.05" }).waitFor()
  const budget = section(page, "Budgets").getByRole("listitem").filter({ hasText: "acme" })
  await button(budget, "Raise").click()
  await page.getByLabel("US dollars to add").fill("3")
  await page.keyboard.press("Enter")
  await budget.getByText("$0.10 of $5.00, raised by $3.00").waitFor()
})

test("going back finds a list scrolled to where it was", async () => {
  const { page, eva } = await visit()
  await eva.publish(range(150).map((payload) => ({ topic: "/hay", payload })))
  await open(page, "Events")
  await page.getByRole("option").first().hover()
  await page.mouse.wheel(0, 2000)
  await page.getByText("Paused").waitFor()
  const scrollTop = () => page.evaluate(`document.querySelector(".rows")?.scrollTop`)
  await expect.poll(scrollTop, patiently).toBe(2000)
  const row = page.getByRole("option").filter({ has: page.locator("code", { hasText: /^85$/u }) })
  await row.getByRole("link").click()
  await page.getByText("1 event over").waitFor()
  await page.goBack()
  await expect.poll(scrollTop, patiently).toBe(2000)
})

test("at 390 px every page fits the screen, a tool keeps its name, and an event's detail is in sight", async () => {
  const { page, eva, world } = await visit({ viewport: PHONE, hasTouch: true, isMobile: true })
  const pages = await fillShop(eva, world)
  // The graph and a reply's code and tables scroll within their own boxes.
  const outside = `[...document.querySelectorAll("#root *:not(.graph *, .markdown *, .grows *, summary *, [role=option] * *)")]
    .filter((each) => each.checkVisibility() && each.getBoundingClientRect().right > ${PHONE.width})
    .map((each) => each.outerHTML.slice(0, 80))`
  for (const [name, address] of Object.entries(pages)) {
    await goTo(page, address)
    await page.evaluate("new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
    await expect.poll(() => page.getByText("Loading…").count(), patiently).toBe(0)
    expect([name, await page.evaluate(outside), await page.getByRole("alert").count()]).toEqual([name, [], 0])
  }

  await goTo(page, pages["session"]!)
  const name = (await page.locator(".call .strong", { hasText: "orders" }).boundingBox())!
  expect(name.width).toBeGreaterThan(2 * name.height)
  await pressGuarded(button(page, "Allow"), () => button(page, "Allow").tap())
  await page.getByText("I have refunded $49.00").waitFor()

  await open(page, "Events")
  await page.getByText("/stock/counted").tap()
  const detail = page.getByRole("complementary", { name: "Event" })
  const { y, height } = (await detail.boundingBox())!
  expect([y > 0, y + height <= PHONE.height]).toEqual([true, true])
  await link(detail, "Show trace").tap()
  await page.getByText("retrying at").first().tap()
  await detail.getByText("The warehouse does not answer").waitFor()
})

test("by keyboard alone, a request is allowed and a dead letter retried in a few keys", async () => {
  const { page, eva, world } = await visit()
  const pages = await fillShop(eva, world)
  const press = async (...keys: Array<string>): Promise<void> => {
    for (const key of keys) await page.keyboard.press(key)
  }
  const tabAndEnter = async (name: string, most: number): Promise<void> => {
    const focused = button(page, name).and(page.locator(":focus"))
    for (let left = most; left > 0 && (await focused.count()) === 0; left--) await press("Tab")
    await pressGuarded(focused, async () => {
      await expect.poll(() => focused.isEnabled(), patiently).toBe(true)
      await press("Enter")
    })
  }
  await press("3")
  await page.locator(`.picker > a[href="${pages["session"]}"]`).focus()
  await press("ArrowDown", "ArrowUp", "Enter")
  await page.getByText("Run refund?").waitFor()
  await press("a")
  await tabAndEnter("Allow", 2)
  await page.getByText("I have refunded $49.00").waitFor()

  await press("5")
  await section(page, "By actor and error").waitFor()
  await tabAndEnter("Retry all that match", 1)
  await page.getByRole("dialog", { name: "Retry 4 dead letters?" }).waitFor()
  await tabAndEnter("Retry 4 dead letters", 1)
  await expect
    .poll(async () => (await eva.deadLetters()).items.map(({ event }) => event.key), patiently)
    .toEqual(["nobody-1"])
})

test("behind a load balancer, the console outlives the node that it talks to, and acts on that node's keys", async () => {
  const server = await startPostgres()
  onTestFinished(() => server[Symbol.asyncDispose]())
  const source = `export default defineActor({ on: "/in", retry: { attempts: 1 }, handle() { throw new Error("No.") } })`
  const files = { "actors/picky.ts": `import { defineActor } from "evabus"\n${source}` }
  const [a, b] = await launchPair(files, await server.database())
  const proxy = await startProxy(b.url, a.url)
  const page = await newPage(proxy.url)
  await page.goto((await b.eva.console.link()).url.replace(b.url, proxy.url))
  const row = (address: string): Promise<Array<string>> =>
    page.getByRole("row").filter({ hasText: address }).getByRole("cell").allTextContents()
  for (const { address } of [a, b])
    await expect.poll(() => row(address), patiently).toEqual([address, "answering", "8"])
  await b.eva.publish((await keysOf(b)).map((key) => ({ topic: "/in", key })))
  await page.getByText("8 dead").waitFor()

  b.child.kill("SIGKILL")
  await expect.poll(() => row(a.address), patiently).toEqual([a.address, "answering", "16"])
  await page.getByText("Connected").waitFor()
  await open(page, "Dead letters")
  await button(page, "Drop all").click()
  await pressGuarded(button(page, "Drop 8 dead letters"))
  await section(page, "Bulk actions").getByText("8 dropped").waitFor()
  expect((await a.eva.deadLetters()).items).toEqual([])
})
