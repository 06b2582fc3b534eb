import { createClient } from "@evabus/client"
import type { Runtime } from "@evabus/runtime"
import { mkdtempSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import type { Browser, BrowserContextOptions, Locator, Page } from "playwright-core"
import { afterAll, beforeAll, expect, onTestFinished } from "vitest"
import { DESKTOP, launch } from "./Browser.ts"
import { type Proxy, startProxy } from "./Proxy.ts"
import { openShop, type World } from "./Shop.ts"

export const patiently = { timeout: 90_000 }
export const MARKUP = `<script>document.title = "owned"</script><img src=x onerror="document.title = 'owned'">`

let browser: Browser
beforeAll(async () => void (browser = await launch()))
afterAll(() => browser.close())

/** A tab of a new browser profile. The test fails if a page throws, breaks its policy or asks for anything outside `url`. */
export const newPage = async (url: string, options: BrowserContextOptions = {}): Promise<Page> => {
  const context = await browser.newContext({
    viewport: DESKTOP,
    timezoneId: "Asia/Tokyo",
    reducedMotion: "reduce",
    ...options,
  })
  context.setDefaultTimeout(patiently.timeout)
  const faults: Array<string> = []
  context.on("weberror", (error) => faults.push(error.error().message))
  context.on("console", (line) => /Content Security Policy|Trusted/u.test(line.text()) && faults.push(line.text()))
  context.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()))
  onTestFinished(async () => {
    await context.close()
    expect(faults).toEqual([])
  })
  return context.newPage()
}

interface Visit {
  readonly page: Page
  readonly eva: Runtime
  readonly world: World
  readonly proxy: Proxy
  readonly newLink: () => Promise<string>
  readonly restart: (meanwhile?: (data: string) => Promise<unknown>) => Promise<Runtime>
}

/** A new shop behind a proxy with a path, and a browser that has signed in to it. */
export const visit = async (options?: BrowserContextOptions): Promise<Visit> => {
  const data = mkdtempSync(join(tmpdir(), "evabus-console-"))
  const world = { mailIsDown: false, refunds: 0 }
  let eva = await openShop(data, world)
  onTestFinished(async () => {
    await eva.close()
    rmSync(data, { recursive: true })
  })
  const { url, token } = await eva.listen({ port: 0 })
  const proxy = await startProxy(url)
  const newLink = async (): Promise<string> => (await createClient({ url: proxy.url, token }).console.link()).url
  const page = await newPage(proxy.url, options)
  await page.goto(await newLink())
  await page.getByRole("heading", { name: "Wiring" }).waitFor()
  const restart: Visit["restart"] = async (meanwhile) => {
    await eva.close()
    await page.getByText("No answer since").waitFor()
    await meanwhile?.(data)
    eva = await openShop(data, world)
    proxy.upstreams[0] = (await eva.listen({ port: 0 })).url
    await page.getByText("Connected").waitFor()
    return eva
  }
  return { page, eva, world, proxy, newLink, restart }
}

// The page draws a new address only at `hashchange`, which comes later. Until then, a locator would find the old view.
export const open = async (page: Page, view: string): Promise<void> => {
  await page.getByRole("navigation", { name: "Views" }).getByRole("link", { name: view }).click()
  await expect.poll(() => page.title(), patiently).toBe(`${view} · evabus`)
}

export const goTo = (page: Page, address: string): Promise<unknown> =>
  page.evaluate(`new Promise((drawn) => {
    const before = location.hash
    addEventListener("hashchange", () => drawn(), { once: true })
    location.hash = ${JSON.stringify(address)}
    if (location.hash === before) drawn()
  })`)

/** Presses a guarded button. It refuses a press if it has just moved, as when a list above it loads, and is then pressed again. */
export const pressGuarded = async (target: Locator, press = (): Promise<void> => target.click()): Promise<void> => {
  const page = target.page()
  do {
    await page.evaluate(`window.wasPressed = false
      addEventListener("click", (event) => {
        window.wasPressed = !event.defaultPrevented && !!event.target.closest("button")
      }, { once: true })`)
    await press()
  } while (!(await page.evaluate("window.wasPressed")))
}

export const button = (within: Page | Locator, name: string): Locator =>
  within.getByRole("button", { name, exact: true })

export const link = (within: Page | Locator, name: string): Locator => within.getByRole("link", { name, exact: true })

export const section = (page: Page, name: string): Locator => page.getByRole("region", { name, exact: true })

export const say = async (page: Page, text: string): Promise<void> => {
  await page.getByLabel("Message").fill(text)
  await expect.poll(() => button(page, "Send").isEnabled(), patiently).toBe(true)
  await page.getByLabel("Message").press("Enter")
}

/** Starts a session with a message, and waits until its turn has ended or parked. */
export const ask = async (eva: Runtime, text: string, tenant?: string): Promise<string> => {
  const session = await eva.sessions.create({ tenant })
  await session.send(text)
  return session.id
}
