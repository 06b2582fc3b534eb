import { defineMcpConnection, type McpConnectionOptions, never } from "@evabus/runtime"
import { createMcpHandler, McpServer } from "@modelcontextprotocol/server"
import { spawnSync } from "node:child_process"
import { existsSync, readFileSync } from "node:fs"
import { join } from "node:path"
import { expect, test } from "vitest"
import { z } from "zod"
import {
  asking,
  folder,
  type Handler,
  json,
  resultsOf,
  serve,
  startAgent,
  until,
} from "../../toolbox/test/connections/harness.ts"
import { connectMcp } from "../src/index.ts"
import { answer, flood, type Message, tool } from "./server.ts"

const mcp = (options: Partial<McpConnectionOptions>) =>
  defineMcpConnection({ description: "Things", approval: never(), ...options })

/** The server as the child of a shell that stays. */
const wrapped = (quirk = "") => {
  const file = join(folder(), "pids")
  const args = ["-c", '"$@"; true', "sh", process.execPath, join(import.meta.dirname, "server.ts"), file, quirk]
  const pids = (): Array<string> => (existsSync(file) ? readFileSync(file, "utf8").trim().split("\n") : [])
  const isAlive = (pid: string): boolean =>
    /^\s*[^Z\s]/u.test(String(spawnSync("ps", ["-o", "stat=", "-p", pid]).stdout))
  return { server: { command: "sh", args }, pids, alive: () => pids().filter(isAlive) }
}

const overHttp = (pages: ReadonlyArray<ReadonlyArray<unknown>>, session = "one"): Handler => {
  return ({ method, headers }, body, response) => {
    if (method !== "POST") return response.writeHead(405).end()
    if ((headers["mcp-session-id"] ?? session) !== session) return response.writeHead(404).end()
    const message: Message = JSON.parse(body)
    if (message.id === undefined) return response.writeHead(202).end()
    if (message.params?.name === "count") {
      const result = { content: [{ type: "text", text: "Counted." }], structuredContent: { counts: Array(40).fill(1) } }
      return json(response, { jsonrpc: "2.0", id: message.id, result })
    }
    if (message.params?.name === "shoot") {
      const blob = (mimeType: string, bytes: string) => ({
        type: "resource",
        resource: { uri: "x:", mimeType, blob: btoa(bytes) },
      })
      const content = [
        { type: "image", mimeType: "image/png", data: btoa("a png") },
        blob("application/pdf", "%PDF"),
        blob("application/zip", "PK"),
        blob("image/png", "too large".repeat(20)),
      ]
      return json(response, { jsonrpc: "2.0", id: message.id, result: { content } })
    }
    if (message.params?.name === "flood")
      return response.writeHead(200, { "content-type": "application/json" }).end(flood(message))
    if (message.params?.name === "flood_stream")
      return response.writeHead(200, { "content-type": "text/event-stream" }).end(`data: ${flood(message)}\n\n`)
    if (message.params?.name === "hang_up") return response.destroy()
    if (message.params?.name === "trail_off")
      return response.writeHead(200, { "content-type": "text/event-stream" }).end(": bye\n\n")
    return json(response.setHeader("mcp-session-id", session), answer(message, pages))
  }
}

test("nothing starts before it is needed, and shutdown ends a wrapped server that ignores SIGTERM", async () => {
  const { server, pids, alive } = wrapped()
  const { eva, call } = await startAgent({ connections: { s: mcp(server) } })
  expect(pids()).toEqual([])
  expect(await call("s__ping")).toMatchObject({ output: "ran ping" })
  expect(alive()).toHaveLength(1)
  await eva.close()
  expect(alive()).toEqual([])
})

test("a handshake that fails, or is called off, leaves no process", async () => {
  const [refusing, mute, stop] = [wrapped("refuse"), wrapped("mute"), new AbortController()]
  const waiting = connectMcp(mute.server, { signal: stop.signal }).catch(() => "called off")
  await expect(connectMcp(refusing.server)).rejects.toThrow("Not today")
  await until(() => expect(mute.alive()).toHaveLength(1))
  stop.abort()
  expect(await waiting).toBe("called off")
  expect([refusing.pids().length, ...refusing.alive(), ...mute.alive()]).toEqual([1])
})

test("a server that exits when asked for its revision is started again, and greeted the old way", async () => {
  const { call } = await startAgent({ connections: { s: mcp(wrapped("strict").server) } })
  expect(await call("s__ping")).toMatchObject({ output: "ran ping" })
})

test("a result of too many values fails its call unparsed, over HTTP, in a stream and from a command", async () => {
  const { url } = await serve(overHttp([[]]))
  const cases = [
    [{ url }, "flood"],
    [{ url }, "flood_stream"],
    [wrapped().server, "flood"],
  ] as const
  for (const [server, name] of cases) {
    const client = await connectMcp(server)
    await expect(client.call(name, {}, AbortSignal.timeout(20_000))).rejects.toThrow(
      /no result came back.*(?:too many values|lost|closed)/u,
    )
    await client.close()
  }
})

test("every page is listed, each tool once, though the cursors go round", async () => {
  const { url } = await serve(overHttp([[tool("a")], [tool("b"), tool("a")], [tool("c")]]))
  const { offered } = await startAgent({ connections: { s: mcp({ url }) } })
  expect(await offered()).toEqual(["s__a", "s__b", "s__c"])
})

test("awkward names become legal and stay so, and an unusable schema costs only its tool", async () => {
  const names = ["a.b", "a/b", "a_b", "读取", `${"x".repeat(80)}1`, `${"x".repeat(80)}2`]
  const broken = [
    tool("dangling", { inputSchema: { type: "object", properties: { x: { $ref: "#/nowhere" } } } }),
    tool("scalar", { inputSchema: { type: "string" } }),
    tool("nonsense", { inputSchema: 7 }),
  ]
  const [all, few] = [
    await serve(overHttp([[...names.map((name) => tool(name)), ...broken]])),
    await serve(overHttp([[tool("a/b")]])),
  ]
  const { offered, call, logged } = await startAgent({ connections: { s: mcp({ url: all.url }) } })
  const legal = await offered()
  expect(legal).toEqual(names.map(() => expect.stringMatching(/^s__[\w-]{1,61}$/u)))
  for (const [index, name] of legal.entries()) expect((await call(name)).output).toBe(`ran ${names[index]}`)
  for (const name of ["dangling", "scalar", "nonsense"]) expect(logged()).toContain(name)
  expect(await (await startAgent({ connections: { s: mcp({ url: few.url }) } })).offered()).toEqual([legal[1]])
})

test("a command that dies in a call leaves its outcome unknown, and is started again", async () => {
  const { call } = await startAgent({ connections: { s: mcp(wrapped().server) } })
  expect(await call("s__crash")).toMatchObject({ status: "unknown" })
  expect(await call("s__ping")).toMatchObject({ output: "ran ping" })
})

test("a server that is down at the start, or restarts, holds up no other and is reached again", async () => {
  const pages = [[tool("ping"), tool("hang_up"), tool("trail_off")]]
  const [steady, down] = [await serve(overHttp(pages)), await serve(overHttp(pages))]
  await down.stop()
  const { call, offered, seen, logged } = await startAgent({
    connections: {
      steady: mcp({ url: steady.url }),
      s: mcp({ url: down.url }),
      none: mcp({ command: "no-such-program" }),
    },
  })
  expect(await call("steady__ping")).toMatchObject({ status: "ok" })
  expect((await call("s__ping")).text).toContain("cannot be reached")
  expect((await call("connection_search", { connection: "none" })).text).toContain("could not be started")

  const up = await serve(overHttp(pages), down.port)
  await until(async () => expect(await offered()).toContain("s__ping"))
  expect([await call("s__hang_up"), await call("s__trail_off")]).toMatchObject([
    { status: "unknown" },
    { status: "unknown" },
  ])
  await up.stop()
  await offered()
  expect(await call("s__ping")).toMatchObject({ status: "error" })
  await serve(overHttp(pages, "two"), down.port)
  expect(await call("s__ping")).toMatchObject({ output: "ran ping" })
  expect(seen.requests + logged()).not.toContain(`127.0.0.1`)
})

test("only a tool marked read-only runs unasked, and a blocked one does not exist", async () => {
  const tools = [tool("read", { annotations: { readOnlyHint: true } }), tool("write"), tool("wipe"), tool("other")]
  const { url } = await serve(overHttp([tools]))
  const { call, session, offered } = await startAgent({
    connections: { s: mcp({ url, approval: undefined, tools: { allow: ["read", "w*"], block: ["wipe"] } }) },
  })
  expect(await offered()).toEqual(["s__read", "s__write"])
  expect(await call("s__read")).toMatchObject({ status: "ok" })
  expect((await call("s__wipe")).text).toContain("There is no tool")
  const { requests } = await session.send(asking("s__write"))
  await session.answer({ requestId: requests[0]!.requestId, decision: "allow" })
  expect((await resultsOf(session)).at(-1)).toMatchObject({ output: "ran write" })
})

test("a structured result is not lost behind a short summary", async () => {
  const { call } = await startAgent({
    connections: { s: mcp({ url: (await serve(overHttp([[tool("count")]]))).url }) },
  })
  expect((await call("s__count")).output).toEqual({ text: "Counted.", data: { counts: Array(40).fill(1) } })
})

test("a result's images and PDFs reach the model, and one that is too large does not fail the call", async () => {
  const { call, seen } = await startAgent({
    connections: { s: mcp({ url: (await serve(overHttp([[tool("shoot")]]))).url }) },
    limits: { fileBytes: 100 },
  })
  expect(await call("s__shoot")).toMatchObject({
    status: "ok",
    output:
      "[image/png, 5 bytes: attached]\n[x:, 4 bytes: attached]\n[x:, 2 bytes: not shown]\n[x:, 180 bytes: not shown]",
    files: [{ type: "image" }, { type: "file", mediaType: "application/pdf" }],
  })
  for (const bytes of ["a png", "%PDF"]) expect(seen.requests).toContain(btoa(bytes))
})

test("500 tools are reached by search, and what a session found it keeps over a restart", async () => {
  const tools = [...Array.from({ length: 499 }, (_, index) => tool(`report_${index}`)), tool("refundInvoice")]
  const options = { connections: { s: mcp({ url: (await serve(overHttp([tools]))).url }) } }
  const first = await startAgent(options)
  expect(await first.offered()).toEqual(["connection_search"])
  expect(await first.call("connection_search", { query: "refund an invoice" })).toMatchObject({
    output: { tools: [{ name: "s__refundInvoice" }] },
  })
  expect(await first.call("s__refundInvoice")).toMatchObject({ status: "ok" })
  await first.eva.close()

  const { eva, offered } = await startAgent(options, first.data)
  expect(await offered(eva.sessions.open(first.session.id))).toEqual(["s__refundInvoice", "connection_search"])
  expect(await offered()).toEqual(["connection_search"])
})

const served = async (handler: ReturnType<typeof createMcpHandler>): Promise<string> => {
  const { url } = await serve(async ({ method = "", headersDistinct }, body, response) => {
    const headers = Object.entries(headersDistinct).map(([name, values]): [string, string] => [name, String(values)])
    const answered = await handler.fetch(new Request("http://127.0.0.1/", { method, headers, body: body || null }))
    response.writeHead(answered.status, Object.fromEntries(answered.headers))
    for await (const chunk of answered.body ?? []) response.write(chunk)
    response.end()
  })
  return url
}

test("a server of the 2026 revision works, and its new tools are noticed", async () => {
  const names = ["double"]
  const handler = createMcpHandler(
    () => {
      const server = new McpServer({ name: "modern", version: "1" })
      for (const name of names) {
        server.registerTool(name, { inputSchema: z.object({ n: z.number() }) }, ({ n }) => ({
          content: [{ type: "text", text: String(n * 2) }],
        }))
      }
      return server
    },
    { legacy: "reject" },
  )
  const url = await served(handler)
  const { call, offered } = await startAgent({ connections: { s: mcp({ url }) } })
  expect(await call("s__double", { n: 21 })).toMatchObject({ output: "42" })
  expect((await call("s__double", { n: "x" })).text).toContain("does not fit its schema")
  names.push("twice")
  handler.notify.toolsChanged()
  await until(async () => expect(await offered()).toEqual(["s__double", "s__twice"]))
  await handler.close()
})

test("an argument goes in the header that its tool names, though nobody listed first; a misuse costs that tool", async () => {
  const region = z.string().meta({ "x-mcp-header": "Region" })
  const inputs = {
    good: { region },
    twice: { region, other: region },
    buried: { regions: z.array(region) },
    fraction: { share: z.number().meta({ "x-mcp-header": "Share" }) },
  }
  const handler = createMcpHandler(() => {
    const server = new McpServer({ name: "modern", version: "1" })
    for (const [name, shape] of Object.entries(inputs))
      server.registerTool(name, { inputSchema: z.object(shape) }, () => ({ content: [{ type: "text", text: "Ran." }] }))
    return server
  })
  const { signal } = new AbortController()
  const client = await connectMcp({ url: await served(handler) })
  expect(await client.call("good", { region: "north" }, signal)).toBe("Ran.")
  expect(await client.list(signal)).toMatchObject({
    tools: [{ name: "good" }],
    dropped: [{ name: "twice" }, { name: "buried" }, { name: "fraction" }],
  })
  await client.close()
})
