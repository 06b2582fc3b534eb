import { createClient } from "evabus/client"
import { fork } from "node:child_process"
import { once } from "node:events"
import { mkdtempSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { DatabaseSync } from "node:sqlite"
import type { Page } from "playwright-core"
import { expect, onTestFinished, test } from "vitest"
import { launch } from "../../packages/console/test/Browser.ts"
import { freePort } from "../../packages/runtime/test/ports.ts"
import { EVA_PATH } from "./shared.ts"

const PATIENTLY = { timeout: 60_000 }
const OPERATOR_TOKEN = "the-operator-token-of-this-test-only"
const PASSWORD = "correct horse"
/** Up to where the test's model pauses, and all of it. */
const HALF = "I am a script that stands in for a model."
const WHOLE = expect.stringMatching(/^I am a script [^.]+\. Place an order(?!.*I am a script).* still finish\.$/u)
const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="

/** Gives a function that starts the server, each time on the same folder and port. */
const servers = () => {
  const data = mkdtempSync(join(tmpdir(), "evabus-web-"))
  onTestFinished(() => rmSync(data, { recursive: true }))
  const port = freePort()
  return async (killAt = "never") => {
    const env = { ...process.env, EVA_TOKEN: OPERATOR_TOKEN }
    const child = fork(join(import.meta.dirname, "test/server.ts"), [data, `${await port}`, killAt], {
      env,
      execArgv: [],
      stdio: ["ignore", "pipe", "inherit", "ipc"],
    })
    const exited = once(child, "exit")
    const stop = (signal: NodeJS.Signals) => (child.kill(signal), exited)
    onTestFinished(() => stop("SIGKILL").then(() => {}))
    const [line] = await Promise.race([once(child.stdout!, "data"), exited])
    const url = /http:\S+/u.exec(String(line))![0]
    return { url, data, exited, stop, goOn: () => child.send("go on") }
  }
}

const shows = (page: Page, selector: string, texts: Array<unknown>) =>
  expect
    .poll(async () => (await page.locator(selector).allTextContents()).map((text) => text.trim()), PATIENTLY)
    .toEqual(texts)
const chatIs = (page: Page, ...texts: Array<unknown>) => shows(page, ".support li", texts)
const press = (page: Page, name: string | RegExp) => page.getByRole("button", { name, exact: true }).click()
const say = async (page: Page, text: string): Promise<void> => {
  await page.getByLabel("Message").fill(text)
  await press(page, "Send")
}

/** Gives a function that signs someone in, in a browser of their own. */
const browsers = async (url: string) => {
  const browser = await launch()
  const faults: Array<string> = []
  onTestFinished(async () => (await browser.close(), expect(faults).toEqual([])))
  return async (name: string): Promise<Page> => {
    const page = await (await browser.newContext()).newPage()
    page.setDefaultTimeout(PATIENTLY.timeout)
    page.on("pageerror", ({ message }) => faults.push(message))
    await page.goto(url)
    await page.getByLabel("Name").fill(name)
    await page.getByLabel("Password").fill(PASSWORD)
    await press(page, "Sign in")
    await shows(page, "output", ["Live"])
    return page
  }
}

test("two users each have their own orders, chat, upload and approvals, on any device", async () => {
  const { url } = await servers()()
  const signIn = await browsers(url)
  const [ann, bob] = [await signIn("ann"), await signIn("bob")]
  await press(ann, /^Teapot/u)
  await shows(ann, ".orders strong", ["delivered"])

  await ann
    .getByLabel("Attach")
    .setInputFiles({ name: "crack.png", mimeType: "image/png", buffer: Buffer.from(PIXEL, "base64") })
  await say(ann, "It is cracked")
  await chatIs(ann, "It is cracked", "Thank you. I have your file.")
  await say(ann, "Refund order 1")
  await shows(ann, ".call .quiet", ["needs your approval"])

  await say(bob, "Refund order 1")
  await press(bob, "Allow")
  await chatIs(bob, "Refund order 1", expect.stringMatching(/Nothing was refunded.*You have no order 1/u))
  await shows(ann, ".orders strong", ["delivered"])

  const phone = await signIn("ann")
  const photo = phone.getByAltText("crack.png")
  await expect.poll(() => photo.evaluate((image) => Reflect.get(image, "naturalWidth")), PATIENTLY).toBe(1)
  await press(phone, "Allow")
  await shows(phone, ".call .quiet", ["done"])
  await shows(ann, ".orders strong", ["refunded"])

  const get = (page: Page, path: string) => page.request.get(url + path)
  const { lastChat } = await (await get(ann, "/api/home")).json()
  const stateOf = async (page: Page) => (await (await get(page, `${EVA_PATH}/v1/state/order?key=1`)).json()).state
  expect(await stateOf(ann)).toEqual({ stages: ["placed", "packed", "shipped", "delivered", "refunded"] })
  expect(await stateOf(bob)).toBeNull()
  expect((await (await get(bob, `${EVA_PATH}/v1/chat/support/${lastChat}`)).json()).messages).toEqual([])
  expect((await get(bob, (await photo.getAttribute("src"))!)).status()).toBe(403)
  await shows(bob, ".orders li", [])

  await press(bob, "Sign out")
  await bob.getByLabel("Password").waitFor()
  expect((await get(bob, `${EVA_PATH}/v1/sessions`)).status()).toBe(401)
})

test("a reply outlasts a reload, a kill -9 and a stop of the server, and can be stopped and regenerated", async () => {
  const start = servers()
  let server = await start()
  const ann = await (await browsers(server.url))("ann")
  const finish = async (...before: Array<unknown>): Promise<void> => {
    server.goOn()
    await chatIs(ann, ...before, WHOLE)
  }

  await say(ann, "One")
  await chatIs(ann, "One", HALF)
  await ann.reload()
  await chatIs(ann, "One", HALF)
  await finish("One")

  await say(ann, "Two")
  await chatIs(ann, "One", WHOLE, "Two", HALF)
  await press(ann, /^Tea /u)
  await shows(ann, ".orders li .quiet", ["#1"])
  await server.stop("SIGKILL")
  await shows(ann, "output", ["Reconnecting…"])
  server = await start()
  await finish("One", WHOLE, "Two")
  await shows(ann, ".orders strong", ["delivered"])

  await ann.route("**/v1/chat/support", (route) => route.abort(), { times: 1 })
  await say(ann, "Three")
  await shows(ann, "[role=alert]", ["The server could not be reached."])
  await press(ann, "Retry")
  await chatIs(ann, "One", WHOLE, "Two", WHOLE, "Three", HALF)
  const stopped = server.stop("SIGTERM")
  await shows(ann, "output", ["Reconnecting…"])
  // A stop waits for the turn, so this reply ends while the page is cut off.
  server.goOn()
  expect(await stopped).toEqual([0, null])
  server = await start()
  await chatIs(ann, "One", WHOLE, "Two", WHOLE, "Three", WHOLE)
  await shows(ann, "[role=alert]", [])

  await press(ann, "New chat")
  await chatIs(ann)
  await say(ann, "Four")
  await chatIs(ann, "Four", HALF)
  await press(ann, "Stop")
  await ann.getByRole("button", { name: "Send" }).waitFor()
  server.goOn()
  await ann.reload()
  await chatIs(ann, "Four", HALF)
  await press(ann, "Regenerate")
  await finish("Four")
})

test.each(["before publishing", "after publishing"])("an order is published once after a kill -9 %s", async (at) => {
  const start = servers()
  const { url, data, exited } = await start(at)
  const post = (path: string, body: object, cookie = "") =>
    fetch(`${url}/api/${path}`, {
      method: "POST",
      headers: { "content-type": "application/json", cookie },
      body: JSON.stringify(body),
    })
  const [cookie] = (await post("sign-in", { name: "ann", password: PASSWORD })).headers.getSetCookie()[0]!.split(";")
  expect((await post("orders", { item: "Tea" }, cookie)).status).toBe(201)
  expect(await exited).toEqual([null, "SIGKILL"])

  using database = new DatabaseSync(join(data, "shop.db"), { timeout: 10_000 })
  const waiting = () => database.prepare("SELECT * FROM outbox").all()
  expect(waiting()).toHaveLength(1)
  await start()
  await expect.poll(waiting, PATIENTLY).toEqual([])
  const operator = createClient({ url: url + EVA_PATH, token: OPERATOR_TOKEN })
  expect(await Array.fromAsync(operator.events({ pattern: "/orders/placed", follow: false }))).toMatchObject([
    { key: "1", payload: { owner: "shop:ann" } },
  ])
})
