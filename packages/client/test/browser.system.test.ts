import { createRuntime, defineActor, defineAgent, defineWorkflow, scriptedModel } from "@evabus/runtime"
import { once } from "node:events"
import { readFileSync } from "node:fs"
import { createServer, type IncomingMessage, type ServerResponse } from "node:http"
import type { AddressInfo } from "node:net"
import { join } from "node:path"
import { Readable } from "node:stream"
import { text } from "node:stream/consumers"
import { pipeline } from "node:stream/promises"
import { build } from "tsdown"
import { expect, onTestFinished, test } from "vitest"
import { launch } from "../../console/test/Browser.ts"
import { folder, range } from "../../runtime/test/helpers.ts"

const PATIENTLY = { timeout: 60_000 }

const bundlePage = async (): Promise<Buffer> => {
  const outDir = folder()
  await build({
    config: false,
    entry: join(import.meta.dirname, "page.ts"),
    outDir,
    platform: "browser",
    deps: { alwaysBundle: () => true },
    define: { "process.env.NODE_ENV": '"development"' },
    dts: false,
    logLevel: "error",
  })
  return readFileSync(join(outDir, "page.js"))
}

test("a page with twenty watches and twenty turns under way holds one connection, and outlasts a restart, a 401 and a view that throws", async () => {
  const replies = Promise.withResolvers<string>()
  let isSignedIn = true
  const options = {
    data: folder(),
    logLevel: "none" as const,
    actors: {
      counter: defineActor({
        on: "/count",
        state: 0,
        handle: (_, ctx) => ++ctx.state,
        view: (count) => (count === 3 ? expect.unreachable() : { count }),
      }),
    },
    workflows: {
      pay: defineWorkflow({ on: "/pay", run: (_, ctx) => ctx.waitFor("paid", "/paid"), view: ({ status }) => status }),
    },
    agents: { support: defineAgent({ model: scriptedModel(() => replies.promise) }) },
    auth: [(request: Request) => isSignedIn && request.headers.get("cookie") === "user=ann" && { id: "ann" }],
  }
  let eva = await createRuntime(options)
  onTestFinished(() => (replies.resolve(""), eva.close()))
  await eva.publish({ topic: "/pay", key: "ann" })
  const script = await bundlePage()

  // A server of the app's own, over HTTP/1.1, where a browser's limit of six holds.
  const underWay = new Set<IncomingMessage>()
  const answer = async (request: IncomingMessage, response: ServerResponse): Promise<unknown> => {
    const { url, method, headers } = request
    if (url === "/page.js") return response.setHeader("content-type", "text/javascript").end(script)
    if (!url!.startsWith("/v1/"))
      return response
        .writeHead(200, { "content-type": "text/html", "set-cookie": "user=ann" })
        .end(`<div id="app"></div><script type="module" src="/page.js"></script>`)
    underWay.add(request)
    response.on("close", () => underWay.delete(request))
    const body = method === "GET" ? undefined : await text(request)
    // No header here has several values.
    const result = await eva.fetch(
      new Request(`http://${headers.host}${url}`, { method, headers: headers as Record<string, string>, body }),
    )
    response.writeHead(result.status, Object.fromEntries(result.headers))
    return pipeline(Readable.from(result.body ?? []), response)
  }
  const server = createServer((request, response) => void answer(request, response).catch(() => response.destroy()))
  await once(server.listen(0, "127.0.0.1"), "listening")
  onTestFinished(() => (server.closeAllConnections(), void server.close()))

  await using browser = await launch()
  const page = await browser.newPage()
  page.setDefaultTimeout(PATIENTLY.timeout)
  const faults: Array<string> = []
  page.on("pageerror", ({ message }) => faults.push(message))
  // It listens on TCP.
  await page.goto(`http://127.0.0.1:${(server.address() as AddressInfo).port}/`)
  const rowsAre = (row: string) =>
    expect.poll(() => page.locator("li").allTextContents(), PATIENTLY).toEqual(range(20).map(() => row))
  const statusIs = (status: string) => expect.poll(() => page.locator("output").textContent(), PATIENTLY).toBe(status)
  const count = () => eva.publish(range(20).map((n) => ({ topic: "/count", key: `k${n}` })))

  await rowsAre("0 idle")
  await expect.poll(() => page.locator("p").textContent(), PATIENTLY).toBe("waiting")
  await page.getByRole("button").click()
  await rowsAre("0 working")
  await count()
  await rowsAre("1 working")
  await expect.poll(() => Array.from(underWay, ({ url }) => url), PATIENTLY).toEqual(["/v1/watch"])
  replies.resolve("Hello.")
  await rowsAre("1 final")

  await eva.close()
  await statusIs("reconnecting")
  const next = await createRuntime(options)
  await next.publish(range(20).map((n) => ({ topic: "/count", key: `k${n}` })))
  eva = next
  await statusIs("open")
  await rowsAre("2 final")

  isSignedIn = false
  server.closeAllConnections()
  await statusIs("failed")
  await rowsAre("undefined final")
  isSignedIn = true
  await rowsAre("2 final")
  await count()
  await rowsAre("undefined final")
  await count()
  await rowsAre("4 final")
  await eva.publish({ topic: "/paid", key: "ann" })
  await expect.poll(() => page.locator("p").textContent(), PATIENTLY).toBe("completed")
  expect(faults).toEqual([])
})
