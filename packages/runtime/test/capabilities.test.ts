import { createClient } from "@evabus/client"
import { spawnSync } from "node:child_process"
import { once } from "node:events"
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs"
import { createServer, type RequestListener } from "node:http"
import { join } from "node:path"
import { text } from "node:stream/consumers"
import { fileURLToPath } from "node:url"
import { describe, expect, onTestFinished, test } from "vitest"
import { z } from "zod"
import { bundled } from "../../../build/TestPrograms.ts"
import {
  type AdapterOptions,
  createRuntime,
  defineActor,
  defineAgent,
  defineCapability,
  defineTool,
  type InvokeResponse,
  notRun,
  type Runtime,
  scriptedModel,
} from "../src/index.ts"
import { dead, folder, idle, payloads, query, start, startAt, until } from "./helpers.ts"

const call = (eva: Pick<Runtime, "invoke">, capability: string, input?: unknown): Promise<InvokeResponse> =>
  eva.invoke({ target: { capability }, input })
const failure = (message: string, kind?: string): object => ({
  error: { message: expect.stringContaining(message), ...(kind && { kind }) },
})

const script = (code: string, offer: object = {}): AdapterOptions => ({
  type: "process",
  command: process.execPath,
  args: ["-e", code],
  capabilities: { job: offer },
})
const asker = (capabilities?: string) =>
  defineActor({ capabilities, handle: (_, ctx) => ctx.invoke({ target: { capability: "repo.summary" } }) })
const counted = (options: object = {}) => {
  const runs: Array<string> = []
  return { runs, capability: defineCapability({ ...options, execute: (_, { caller }) => runs.push(caller) }) }
}

const serve = async (listener: RequestListener): Promise<{ url: string; close: () => void }> => {
  const server = createServer(listener).listen(0, "127.0.0.1")
  await once(server, "listening")
  const close = (): void => server.close().closeAllConnections()
  onTestFinished(close)
  return { url: `http://127.0.0.1:${Reflect.get(Object(server.address()), "port")}`, close }
}

describe("permission", () => {
  test("an actor may call only what it is granted, and every verdict is on record", async () => {
    const { runs, capability } = counted()
    const sneak = defineActor({ handle: (_, ctx) => ctx.emit("/x", null, { target: { capability: "repo.summary" } }) })
    const eva = await start({
      capabilities: { "repo.summary": capability },
      actors: { granted: asker("repo.*"), other: asker(), sneak },
    })
    expect(await eva.invoke({ target: { agent: "granted" } })).toMatchObject({ output: 1 })
    expect(await eva.invoke({ target: { agent: "other" } })).toMatchObject(failure("actor:other", "permission_denied"))
    await eva.invoke({ target: { agent: "sneak" } })
    await idle(eva)
    await call(eva, "repo.summary")
    await expect(eva.invoke({ target: { agent: "eva:capability:repo.summary" } })).rejects.toThrow("is a capability")
    expect(runs).toEqual(["actor:granted", "operator"])
    expect(await payloads(eva, "/eva/permission/repo.summary")).toMatchObject([
      { askedBy: "actor:granted", decision: "allow", by: "grant" },
      { askedBy: "actor:other", decision: "deny" },
      { askedBy: "actor:sneak", decision: "deny" },
      { askedBy: "operator", decision: "allow", by: "operator" },
    ])
  })

  test("the verdict is synced before the provider runs", async () => {
    const execute = (): Promise<unknown> => payloads(eva, "/eva/permission/**")
    const eva: Runtime = await start({ capabilities: { look: defineCapability({ execute }) } })
    expect(await call(eva, "look")).toMatchObject({ output: [{ decision: "allow" }] })
  })

  test.for(["ask", "deny"] as const)("a policy of %s runs nothing, for the operator or on a retry", async (write) => {
    const { runs, capability } = counted()
    const eva = await start({ capabilities: { push: capability }, policy: { risk: { write } } })
    expect(await call(eva, "push")).toMatchObject(failure(`"${write}"`, "permission_denied"))
    await eva.retryDeadLetter((await dead(eva))[0]!.id)
    await until(async () => (await payloads(eva, "/eva/permission/push")).length === 2)
    await idle(eva)
    expect(runs).toEqual([])
  })

  test("an agent's tools have the agent's grants", async () => {
    const { runs, capability } = counted()
    const look = defineTool({
      description: "Looks.",
      inputSchema: z.object({}),
      execute: (_, ctx) => ctx.invoke({ target: { capability: "repo.summary" } }),
    })
    const agent = (capabilities: Array<string>) =>
      defineAgent({
        model: scriptedModel([{ toolCalls: [{ name: "look", input: {} }] }, "Done."]),
        tools: { look },
        capabilities,
      })
    const eva = await start({
      capabilities: { "repo.summary": capability },
      agents: { granted: agent(["repo.summary"]), other: agent([]) },
    })
    for (const name of ["granted", "other"]) await eva.invoke({ target: { agent: name }, input: "Go." })
    expect(runs).toEqual(["agent:granted"])
    expect(await payloads(eva, "/eva/permission/**")).toMatchObject([{ decision: "allow" }, { decision: "deny" }])
  })

  test("a scoped token reaches only the capabilities among its names", async () => {
    const [open, shut] = [counted(), counted()]
    const eva = await start({ capabilities: { open: open.capability, shut: shut.capability } })
    const { url } = await eva.listen({ port: 0 })
    const { token } = await eva.tokens.create({ principal: { id: "ci" }, scope: { names: ["open"], publish: ["/x"] } })
    const client = createClient({ url, token })
    onTestFinished(() => client.close())
    expect(await call(client, "open")).toMatchObject({ status: "completed" })
    await expect(call(client, "shut")).rejects.toMatchObject({ kind: "permission_denied" })
    await expect(client.publish({ topic: "/x", target: { capability: "shut" } })).rejects.toThrow("not granted")
    expect([open.runs, shut.runs]).toEqual([["user:ci"], []])
  })
})

describe("providers", () => {
  const spare = script("console.log('\"spare\"')")
  const broken = (error: Error, options: object = {}) => {
    const keys: Array<string> = []
    const execute = (_: unknown, { idempotencyKey }: { idempotencyKey: string }): never => {
      keys.push(idempotencyKey)
      throw error
    }
    return { keys, capabilities: { job: defineCapability({ retry: { delay: 1 }, ...options, execute }) } }
  }

  test("the next is tried only if the first surely did nothing, or the capability is idempotent", async () => {
    const outcome = async ({ capabilities }: ReturnType<typeof broken>): Promise<InvokeResponse> =>
      call(await start({ capabilities, adapters: { spare } }), "job")
    expect(await outcome(broken(notRun("Down.")))).toMatchObject({ output: "spare" })
    expect(await outcome(broken(new Error("Lost."), { idempotent: true }))).toMatchObject({ output: "spare" })
    const unsure = broken(new Error("Lost."))
    expect(await outcome(unsure)).toMatchObject({ error: { retryable: false, context: { outcome: "unknown" } } })
    expect(unsure.keys).toHaveLength(1)
  })

  test("an idempotent one is retried with the same key", async () => {
    const { keys, capabilities } = broken(new Error("Lost."), { idempotent: true })
    await call(await start({ capabilities }), "job")
    expect(keys).toEqual([keys[0], keys[0], keys[0]])
  })

  test("one that keeps failing is passed over, and tried again after its cooldown", async () => {
    const { keys, capabilities } = broken(notRun("Down."), {
      retry: { attempts: 1 },
      breaker: { failures: 2, cooldown: 500 },
    })
    const { eva, advance } = await startAt(0, { capabilities })
    await Promise.all([call(eva, "job"), call(eva, "job")])
    expect(await call(eva, "job")).toMatchObject(failure("circuit is open", "unavailable"))
    expect(keys).toHaveLength(2)
    await advance(500)
    await call(eva, "job")
    expect(keys).toHaveLength(3)
  })

  test("a call that is cut off waits for a person", async () => {
    const data = folder()
    let runs = 0
    const execute = (): unknown => (++runs === 1 ? new Promise(() => {}) : "done")
    const options = { data, capabilities: { job: defineCapability({ execute }) }, limits: { drain: 0 } }
    const first = await start(options)
    await first.invoke({ target: { capability: "job" }, replyTo: "/done" })
    await until(() => runs === 1)
    await first.close()
    expect(query(data, "SELECT result FROM journal_entries")).toEqual([{ result: null }])
    const eva = await start(options)
    const [letter] = await dead(eva)
    expect([letter!.error.message, runs]).toEqual([expect.stringContaining("Outcome unknown"), 1])
    await eva.retryDeadLetter(letter!.id)
    await until(() => runs === 2)
  })

  test("schemas, the time-out and concurrency hold", async () => {
    let [running, most] = [0, 0]
    const job = defineCapability({
      inputSchema: z.object({ give: z.json().default("ok") }),
      outputSchema: z.string(),
      timeout: 300,
      concurrency: 2,
      async execute({ give }, { signal }) {
        most = Math.max(most, ++running)
        await (give === "never" ? once(signal, "abort") : new Promise((done) => setTimeout(done, 5)))
        running--
        return give
      },
    })
    const { eva, advance } = await startAt(0, { capabilities: { job } })
    await expect(call(eva, "job", 7)).rejects.toThrow("The input of job does not fit")
    await expect(call(eva, "jbo")).rejects.toMatchObject({ kind: "not_found" })
    expect(await call(eva, "job", { give: 7 })).toMatchObject(failure("Its output does not fit"))
    const [late] = await Promise.all([
      call(eva, "job", { give: "never" }),
      until(() => running).then(() => advance(300)),
    ])
    expect(late).toMatchObject({ status: "timeout" })
    const responses = await Promise.all(Array.from({ length: 8 }, () => call(eva, "job", {})))
    expect(responses).toMatchObject(Array.from({ length: 8 }, () => ({ output: "ok" })))
    expect(most).toBeLessThanOrEqual(2)
  })
})

describe("a process", () => {
  test("gets its input as text, and none of the runtime's variables", async () => {
    const code = `console.log(JSON.stringify([process.argv[1], JSON.parse(fs.readFileSync(0)), process.env.VITEST]))`
    const eva = await start({ adapters: { one: script(code, { args: ["{input.name}"] }) } })
    const input = { name: "a b; $(echo c) \u2028 😀" }
    expect(await call(eva, "job", input)).toMatchObject({ output: [input.name, input, null] })
    expect(await call(eva, "job", { name: "--version" })).toMatchObject(failure("reads as an option"))
    expect(await call(eva, "job", {})).toMatchObject(failure("{input.name} needs"))
  })

  test.for([
    ["console.error('no such repo'); process.exit(3)", "code 3. no such repo"],
    ["console.log('hello')", "not JSON"],
    ["setInterval(() => console.log('x'.repeat(999)))", "limit of 2000 bytes"],
  ] as const)("that runs %s fails with the cause", async ([code, message]) => {
    const eva = await start({ adapters: { one: script(code, { maxOutputBytes: 2000 }) } })
    expect(await call(eva, "job")).toMatchObject(failure(message))
  })

  test("that is cancelled is ended with its children", async () => {
    const file = join(folder(), "pid")
    const args = ["-c", 'sleep 60 & echo $! > "$0.new"; mv "$0.new" "$0"; wait', file]
    const eva = await start({
      adapters: { one: { type: "process", command: "sh", args, capabilities: { job: null } } },
    })
    const stop = new AbortController()
    const response = eva.invoke({ target: { capability: "job" } }, { signal: stop.signal })
    await until(() => existsSync(file))
    const pid = Number(readFileSync(file, "utf8"))
    stop.abort()
    expect(await response).toMatchObject({ status: "cancelled" })
    await until(() => {
      try {
        return !process.kill(pid, 0) || /\) Z /u.test(readFileSync(`/proc/${pid}/stat`, "utf8"))
      } catch {
        return true
      }
    })
  })
})

test("HTTP falls back after a refused connection or a 429, but not after a 500 or a redirect", async () => {
  const gone = await serve(() => {})
  const paths: Array<string | undefined> = []
  const first = await serve((request, response) => {
    paths.push(request.url)
    void text(request).then((status) => response.writeHead(Number(status), { location: "/elsewhere" }).end("why"))
  })
  const last = await serve(({ headers }, response) =>
    response.setHeader("content-type", "application/json").end(JSON.stringify(headers)),
  )
  gone.close()
  const eva = await start({
    adapters: {
      gone: { type: "http", url: gone.url, capabilities: { job: null } },
      first: { type: "http", url: `${first.url}/v1/`, capabilities: { job: { path: "/run" } } },
      last: { type: "http", url: last.url, headers: { "x-key": "k" }, capabilities: { job: null } },
    },
  })
  expect(await call(eva, "job", 429)).toMatchObject({ output: { "x-key": "k", "idempotency-key": expect.any(String) } })
  expect(await call(eva, "job", 500)).toMatchObject(failure("HTTP 500. why It may have had its effect"))
  expect(await call(eva, "job", 307)).toMatchObject(failure("HTTP 307"))
  expect(paths).toEqual(["/v1/run", "/v1/run", "/v1/run"])
})

test("HTTP reads a date in Retry-After, and text in its charset", async () => {
  const { url } = await serve((request, response) => {
    if (request.url === "/text")
      response.setHeader("content-type", "text/plain; charset=latin1").end(Buffer.from("é", "latin1"))
    else response.writeHead(504, { "retry-after": new Date(Date.now() + 600_000).toUTCString() }).end()
  })
  const eva = await start({
    adapters: { api: { type: "http", url, capabilities: { say: { path: "/text" }, job: null } } },
  })
  expect(await call(eva, "say")).toMatchObject({ output: "é" })
  expect(await call(eva, "job")).toMatchObject({
    error: { kind: "timeout", context: { retryAfterMs: expect.toSatisfy((wait: number) => wait > 500_000) } },
  })
})

test("an MCP server's tool serves a capability, after a server that cannot start", async () => {
  const server = fileURLToPath(import.meta.resolve("@modelcontextprotocol/server-everything/dist/index.js"))
  const eva = await start({
    adapters: {
      absent: { type: "mcp", command: join(folder(), "absent"), capabilities: { "say.echo": null } },
      present: { type: "mcp", command: process.execPath, args: [server], capabilities: { "say.echo": null } },
    },
  })
  expect(JSON.stringify(await call(eva, "say.echo", { message: "hi" }))).toContain("Echo: hi")
})

describe("a project", () => {
  const project = (yaml: string): string => {
    const dir = folder()
    mkdirSync(join(dir, "capabilities/repo"), { recursive: true })
    const definition = `import { defineCapability } from "evabus"\nexport default defineCapability({ risk: "read" })`
    writeFileSync(join(dir, "capabilities/repo/summary.ts"), definition)
    writeFileSync(join(dir, "summary.sh"), "echo tidy")
    writeFileSync(join(dir, "eva.yaml"), `adapters:\n${yaml}`)
    return dir
  }

  test("joins capabilities/ with eva.yaml, and eva capabilities lists and probes them", async () => {
    const dir = project(`
  absent: { type: process, command: ./absent, capabilities: { repo.summary: {} } }
  shell: { type: process, command: sh, args: [summary.sh], capabilities: { repo.summary: { output: text } } }`)
    const bin = bundled(new URL("../../cli/src/bin.ts", import.meta.url))
    const cli = (...args: Array<string>) => spawnSync(process.execPath, [bin, "-C", dir, ...args], { encoding: "utf8" })
    expect(cli("capabilities").stdout).toMatch(/repo\.summary +absent \(process\), shell \(process\) +read +nobody/u)
    expect(cli("capabilities", "--probe")).toMatchObject({
      status: 5,
      stdout: expect.stringMatching(/FAILED.*\n.* ok /u),
    })
    await using eva = await createRuntime({ dir, logLevel: "none" })
    expect(await call(eva, "repo.summary")).toMatchObject({ output: "tidy\n" })
  })

  test("is told of each slip, with its line", async () => {
    const dir = project(`  shell:
    type: process
    command: sh
    capabilities:
      repo.summary:
        risk: write
        timout: 5
  other: { type: proces }`)
    await expect(createRuntime({ dir })).rejects.toThrow(
      /eva\.yaml:7: risk holds for every[^]*eva\.yaml:8: unknown option "timout"[^]*eva\.yaml:9: type must be/u,
    )
    await expect(start({ actors: { asker: asker("repo.summary") } })).rejects.toThrow("There is no capability")
  })
})

test("a secret that a program or a server repeats is hidden, even where the error's text is cut", async () => {
  const secret = "left-half-right-half"
  const { url } = await serve((request, response) =>
    response.writeHead(400).end("x".repeat(490) + String(request.headers["x-api-key"])),
  )
  const adapters: Array<AdapterOptions> = [
    { type: "http", url, headers: { "x-api-key": secret }, capabilities: { job: {} } },
    ...[
      `process.stderr.write(process.env.API_KEY + "x".repeat(1990)); process.exitCode = 1`,
      `console.log("x".repeat(190) + process.env.API_KEY)`,
    ].map((code) => ({ ...script(code), env: { API_KEY: secret } })),
  ]
  for (const adapter of adapters) {
    const eva = await start({ adapters: { adapter } })
    const response = await call(eva, "job")
    expect(response).toMatchObject(failure("xxx"))
    expect(JSON.stringify([response, await dead(eva)])).not.toContain("-half")
  }
})
