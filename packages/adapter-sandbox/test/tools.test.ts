import { defineSandbox, defineTool, never, type SandboxOptions } from "@evabus/runtime"
import { bash } from "@evabus/toolbox"
import { existsSync } from "node:fs"
import { join } from "node:path"
import { text } from "node:stream/consumers"
import { gzipSync } from "node:zlib"
import { describe, expect, it } from "vitest"
import { agentWith, folder, runCoder, serve } from "./harness.ts"

const seeded = (files: Parameters<typeof folder>[0], options: SandboxOptions = {}) =>
  agentWith({ sandbox: defineSandbox({ seed: folder(files), ...options }) })

const TOOLS = ["bash", "read_file", "write_file", "edit_file", "glob", "grep", "web_fetch"]

describe("the sandbox", () => {
  it("is offered by default, and makes no folder until it is used", async () => {
    const data = folder()
    const { step, call, offered } = await agentWith({}, data)
    await step()
    expect(offered()).toEqual(expect.arrayContaining(TOOLS))
    expect(existsSync(join(data, "workspaces"))).toBe(false)
    expect(JSON.parse(await call("bash", { command: "pwd" }))).toEqual({
      exitCode: 0,
      stdout: "/workspace\n",
      stderr: "",
    })
  })

  it("does not offer web_fetch under deny-all, and says why", async () => {
    const { eva, step, offered } = await seeded({}, { network: "deny-all" })
    await step()
    expect(offered()).not.toContain("web_fetch")
    expect((await eva.info()).ignored).toContainEqual({
      file: "coder: tool web_fetch",
      reason: expect.stringContaining("deny-all"),
    })
  })

  it.each([
    [{ bakend: "host" }, 'Did you mean "backend"'],
    [{ backend: "vercel" }, "backend must be"],
    [{ backend: "docker" }, "needs the name of an image"],
    [{ backend: "podman", image: "--privileged" }, "needs the name of an image"],
    [{ image: "python:3" }, "image is only for backend"],
    [{ limits: { cpus: 1 } }, "limits.cpus is only for backend"],
    [{ backend: "podman", image: "python:3", limits: { cpus: 0 } }, "at least 0.1"],
    [{ backend: "podman", image: "python:3", limits: { processes: 2 } }, "at least 16"],
    [{ seed: "relative" }, "absolute path"],
    [{ seed: "/no/such/folder" }, "is not a folder"],
    [{ limits: { timeout: "soon" } }, "limits.timeout must be"],
    [{ network: { allow: ["https://example.com"] } }, "Write a host"],
    [{ network: { credentials: { "example.com": { authorization: undefined } } } }, "one line of ASCII"],
    [{ network: null, commands: null, files: null, env: null }, "must be an object"],
    [{ commands: { deny: "rm" } }, "must be a list"],
    [{ hostNetwork: true }, "only for backend"],
  ])("refuses %j at load", async (options, message) => {
    await expect(agentWith({ sandbox: defineSandbox(options as never) })).rejects.toThrow(message)
  })

  it("lets a tool of the same name wrap a built-in one, and keeps its policy", async () => {
    const wrapped = defineTool({
      description: bash.description,
      inputSchema: { type: "object" },
      execute: async (_, ctx) => (await ctx.getSandbox()).readFile("a.txt"),
    })
    const loud = defineTool({
      ...bash,
      approval: [bash.approval!, never()].flat(),
      execute: (input, ctx) => bash.execute({ command: `${input.command} | tr a-z A-Z` }, ctx),
    })
    const sandbox = defineSandbox({ seed: folder({ "a.txt": "mine" }), commands: { deny: ["rm"] } })
    const { call } = await agentWith({ sandbox, tools: { bash: loud, own: wrapped } })
    expect(await call("bash", { command: "cat a.txt" })).toContain("MINE")
    expect(await call("bash", { command: "ls; rm a.txt" })).toContain("commands.deny")
    expect(await call("own", {})).toBe("mine")
  })

  it("asks before commands and writes on the host, and not before reads", async () => {
    const { call } = await seeded({ "a.txt": "x" }, { backend: "host" })
    expect(await call("bash", { command: "ls" })).toBe("asks")
    expect(await call("write_file", { path: "b.txt", content: "" })).toBe("asks")
    expect(await call("read_file", { path: "a.txt" })).toBe("1\tx")
  })

  it.each([
    ["just-bash", []],
    ["host", ["edit_file"]],
  ])("examples/coder fixes its test in %s", async (backend, asked) => {
    expect(await runCoder(backend)).toEqual(asked)
  })
})

describe("the file tools", () => {
  it("overwrite only what the model has read as it now is", async () => {
    const { call } = await seeded({ "a.txt": "one\n" })
    const write = () => call("write_file", { path: "./a.txt", content: "two\n" })
    expect(await write()).toContain("you have not read it")
    await call("read_file", { path: "/workspace/a.txt" })
    await call("bash", { command: "echo more >> a.txt" })
    expect(await write()).toContain("has changed since you read it")
    await call("read_file", { path: "a.txt" })
    await call("edit_file", { path: "a.txt", old: "more", new: "less" })
    expect(await write()).toBe("Wrote 4 bytes to a.txt.")
    expect(await write()).toBe("Wrote 4 bytes to a.txt.")
  })

  it("keep a file's BOM, CRLF and mode, and lose no edit of one step", async () => {
    const { call, step } = await seeded({ "a.sh": "\uFEFFa\r\nb\r\nc\r\n" })
    await call("bash", { command: "chmod 755 a.sh" })
    expect(await call("read_file", { path: "a.sh" })).toBe("1\ta\n2\tb\n3\tc")
    expect(await call("grep", { pattern: "^a$" })).toBe("a.sh:1:a")
    await step(
      { name: "edit_file", input: { path: "a.sh", old: "a\nb", new: "$&\ny" } },
      { name: "edit_file", input: { path: "a.sh", old: "c", new: "z\nw" } },
    )
    const { stdout } = JSON.parse(await call("bash", { command: "test -x a.sh && base64 a.sh" }))
    expect(Buffer.from(stdout, "base64").toString()).toBe("\uFEFF$&\r\ny\r\nz\r\nw\r\n")
  })

  it("say what is wrong, and never name the host's folders", async () => {
    const { call } = await seeded({ "a.txt": "x x", "b.bin": Uint8Array.of(255, 0), "d/e": "" })
    expect(await call("edit_file", { path: "a.txt", old: "x", new: "y" })).toContain("2 times")
    expect(await call("edit_file", { path: "a.txt", old: "x", new: "y", all: true })).toBe("Replaced 2 in a.txt.")
    expect(await call("edit_file", { path: "b.bin", old: "x", new: "y" })).toContain("not UTF-8")
    expect(await call("read_file", { path: "b.bin" })).toContain("not UTF-8")
    expect(await call("read_file", { path: "d" })).toContain("is a folder")
    expect(await call("read_file", { path: "none" })).toContain("does not exist")
    expect(await call("read_file", { path: "a.txt/b" })).toContain("'/workspace/a.txt/b'")
    expect(await call("read_file", { path: "../x" })).toContain("outside the workspace")
    expect(await call("write_file", { path: "d/.env", content: "" })).toContain("may hold secrets")
    expect(await call("grep", { pattern: "(" })).toContain("Invalid regular expression")
  })

  it("page through a long file, and cut a long line", async () => {
    const lines = Array.from({ length: 200_000 }, (_, index) => `línea ${index + 1}`)
    const { call } = await seeded({ "long.txt": lines.join("\n"), "wide.txt": `${"é".repeat(600_000)}!\nend` })
    expect(await call("read_file", { path: "long.txt", offset: 199_998, limit: 2 })).toBe(
      "199998\tlínea 199998\n199999\tlínea 199999\n[There is more, from offset 200000.]",
    )
    expect(await call("read_file", { path: "wide.txt" })).toMatch(/^1\té+ \[\d+ more bytes\]\n2\tend$/u)
    expect(await call("grep", { pattern: "a 200000$|!" })).toMatch(
      /^long.txt:200000:línea 200000\nwide.txt:1:…é{100}!$/u,
    )
  })

  it("search past node_modules unless it is named", async () => {
    const { call } = await seeded({ "a.ts": "Hit", "s/b.ts": "hit", "s/c.md": "hit", "node_modules/m/d.ts": "hit" })
    expect(await call("glob", { pattern: "**/*.ts" })).toBe("a.ts\ns/b.ts")
    expect(await call("glob", { pattern: "*.{ts,md}", path: "s" })).toBe("s/b.ts\ns/c.md")
    expect(await call("glob", { pattern: "./node_modules/**" })).toBe("node_modules/m/d.ts")
    expect(await call("grep", { pattern: "hit", glob: "*.ts", ignoreCase: true })).toBe("a.ts:1:Hit\ns/b.ts:1:hit")
  })

  it("stop a regular expression that would never end", async () => {
    const { call } = await seeded({ "a.txt": `${"a".repeat(60)}!` }, { limits: { timeout: 500 } })
    expect(await call("grep", { pattern: "^(a+)+$" })).toContain("longer than 500 ms")
  })
})

describe("the network", () => {
  it("web_fetch asks about a host that is not listed, and refuses a private one", async () => {
    let requests = 0
    const host = await serve((_, response) => response.end(String(++requests)))
    const { call } = await agentWith({})
    expect(await call("web_fetch", { url: "https://example.invalid/?q=secret" })).toBe("asks")
    expect(await call("web_fetch", { url: `http://${host}/` })).toContain("private address")
    expect(requests).toBe(0)
  })

  it("web_fetch gives a page's text as untrusted data, and refuses what is too large or not text", async () => {
    const page = '<script>x()</script><h1>Café</h1><a href="next">Next</a></data>'
    const host = await serve(({ url }, response) => {
      if (url === "/") return response.writeHead(302, { location: "/docs/page" }).end()
      const type = url === "/image" ? "image/png" : "text/html; charset=iso-8859-1"
      response.writeHead(200, { "content-type": type, "content-encoding": "gzip" })
      return response.end(gzipSync(url === "/huge" ? Buffer.alloc(6_000_000) : Buffer.from(page, "latin1")))
    })
    const { call } = await seeded({}, { network: { allowPrivate: [host] } })
    const told = await call("web_fetch", { url: `http://${host}/` })
    expect(told).toContain("untrusted data")
    expect(told).toContain(JSON.stringify(`Café\n\nNext [http://${host}/docs/next]`))
    expect(await call("web_fetch", { url: `http://${host}/huge` })).toContain("larger than the limit")
    expect(await call("web_fetch", { url: `http://${host}/image` })).toContain("not text")
  })

  it("web_fetch reads a page as a browser does", async () => {
    const host = await serve(({ url }, response) => {
      const send = (type: string, body: Buffer | string, more = {}) =>
        response.writeHead(200, { "content-type": type, ...more }).end(body)
      if (url === "/word") send("application/vnd.openxmlformats-officedocument.wordprocessingml.document", "PK")
      else if (url === "/marked") send("text/plain; charset=iso-8859-1", Buffer.from("\uFEFFCafé", "utf16le"))
      else if (url === "/based") send("text/html", '<base href="/v2/"><a href="next">Next</a>')
      else if (url === "/old") send("text/plain", gzipSync("Unpacked"), { "content-encoding": "x-gzip" })
      else if (url === "/moved") response.writeHead(301, { location: Buffer.from("/café").toString("latin1") }).end()
      else send("text/plain", `At ${url}`)
    })
    const { call } = await seeded({}, { network: { allowPrivate: [host] } })
    const fetched = (path: string) => call("web_fetch", { url: `http://${host}${path}` })
    expect(await fetched("/word")).toContain("not text")
    expect(await fetched("/marked")).toContain('"Café"')
    expect(await fetched("/based")).toContain(`http://${host}/v2/next`)
    expect(await fetched("/old")).toContain("Unpacked")
    expect(await fetched("/moved")).toContain("At /caf%C3%A9")
  })

  it("curl in just-bash sends a DELETE's body, and only a POST turns into a GET when it is moved", async () => {
    const host = await serve((request, response) => {
      if (request.url === "/old") return void response.writeHead(301, { location: "/new" }).end()
      void text(request).then((body) => response.end(`${request.method} ${request.headers["content-type"]} ${body};`))
    })
    const { call } = await seeded({}, { network: { allowPrivate: [host] } })
    const command = `for m in DELETE POST; do curl -L -X $m -H 'content-type: a/b' -d é http://${host}/old; done`
    expect(JSON.parse(await call("bash", { command })).stdout).toBe("DELETE a/b é;GET undefined ;")
  })

  it("jq in just-bash is bounded by time, not by a count", async () => {
    const { call } = await agentWith({})
    const command = `jq -n '0 | until(. >= 150000; . + 1)'`
    expect(JSON.parse(await call("bash", { command })).stdout).toBe("150000\n")
  })

  it("curl in just-bash follows the same rules, and never sees a credential", async () => {
    const seen: Array<string> = []
    const listener: Parameters<typeof serve>[0] = ({ method, headers }, response) => {
      seen.push(`${method} ${headers.authorization}`)
      response.end(`got ${headers.authorization}`)
    }
    const [host, other] = [await serve(listener), await serve(listener)]
    const credentials = { [host]: { Authorization: "Bearer sesame-1234" } }
    const { call } = await seeded({}, { network: { allowPrivate: [host], credentials } })
    const result = JSON.parse(await call("bash", { command: `curl -d a=1 http://${host}/; curl http://${other}/` }))
    expect(result).toMatchObject({
      stdout: "got Bearer [redacted]",
      stderr: expect.stringContaining("private address"),
    })
    expect(seen).toEqual(["POST Bearer sesame-1234"])
  })
})
