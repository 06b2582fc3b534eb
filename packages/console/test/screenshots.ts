// Saves a picture of every page, on a desktop and on a phone: node packages/console/test/screenshots.ts <folder>
// Build the console first. The manual's picture is overview-desktop.png.
import { createClient } from "@evabus/client"
import { mkdtempSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { setTimeout as sleep } from "node:timers/promises"
import { DESKTOP, launch, PHONE } from "./Browser.ts"
import { fillShop, openShop, range } from "./Shop.ts"

const [folder = "."] = process.argv.slice(2)
const data = mkdtempSync(join(tmpdir(), "evabus-console-"))
const world = { mailIsDown: false, refunds: 0 }
const eva = await openShop(data, world)
const { overview, ...others } = await fillShop(eva, world)
const browser = await launch()
const page = await browser.newPage({ viewport: DESKTOP })
await page.goto((await createClient(await eva.listen({ port: 0 })).console.link()).url)
await page.getByText("Connected").waitFor()

const save = async (name: string, address: string): Promise<void> => {
  await page.evaluate(`location.hash = ${JSON.stringify(address)}`)
  for (const [width, viewport] of Object.entries({ desktop: DESKTOP, phone: PHONE })) {
    await page.setViewportSize(viewport)
    await sleep(width === "desktop" ? 900 : 200)
    await page.screenshot({ path: join(folder, `${name}-${width}.png`) })
  }
}

for (const [name, address] of Object.entries(others)) await save(name, address)
// The overview comes last, with some traffic for its rates.
const traffic = setInterval(() => {
  const orders = range(3 + Math.round(2 * Math.sin(Date.now() / 1500)))
  void eva.publish(orders.map((n) => ({ topic: "/orders/placed", key: `customer-${n}` })))
}, 100)
await sleep(12_000)
await save("overview", overview!)
clearInterval(traffic)

await browser.close()
await eva.close()
rmSync(data, { recursive: true })
