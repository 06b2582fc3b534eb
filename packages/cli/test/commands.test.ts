import { existsSync } from "node:fs"
import { join } from "node:path"
import { expect, test } from "vitest"
import manifest from "../../../package.json" with { type: "json" }
import { actor, counter, patiently, Project } from "./Project.ts"

const picky = actor(`{
  on: "/picky",
  state: { seen: [] },
  handle(event, ctx) {
    if (!existsSync("mended")) throw new EvaError({ kind: "unsupported", message: "Not " + event.payload })
    ctx.state.seen.push(event.payload)
  },
}`)

test.for([
  [["emti"], "emit"],
  [["status", "--jsno"], "--jsno"],
  [["serve", "--port", "70000"], "65535"],
  [["emit", "/a", "{oops"], "not JSON"],
  [["emit", "/a//b"], "empty segment"],
  [["emit", import.meta.filename], "--file"],
  [["dead", "drop"], "--all"],
  [["dead", "drop", "a:1", "--all"], "either"],
  [["dead", "drop", "a:1", "--dry-run"], "--dry-run goes with --all"],
  [["invoke", "a", "--timeout", "soon"], "duration"],
] as const)("a usage error exits with 2 and names its cause (%#)", async ([args, cause]) => {
  expect(await new Project().run(args)).toEqual({ code: 2, stdout: "", stderr: expect.stringContaining(cause) })
})

test("help has examples, and the version is the package's", async () => {
  const project = new Project()
  expect(await project.run(["emit", "--help"])).toMatchObject({ code: 0, stdout: expect.stringContaining("EXAMPLES") })
  expect((await project.runAlone(["--version"])).stdout).toContain(manifest.version)
})

test("with --json, an error is JSON too", async () => {
  const { code, stderr } = await new Project().runAlone(["status", "--json"])
  expect([code, JSON.parse(stderr)]).toMatchObject([5, { error: { kind: "unavailable" } }])
})

test("info points out cycles, unheard topics and ignored files, with no daemon and no store", async () => {
  const project = new Project({
    "actors/ping.ts": actor(`{ on: "/pong", emits: ["/ping", "/void"], handle() {} }`),
    "actors/pong.ts": actor(`{ on: "/ping", emits: "/pong", handle() {} }`),
    "actors/notes.txt": "",
  })
  const { stdout } = await project.run(["info"])
  expect(stdout).toMatch(/\/ping +──▶ pong/u)
  expect(stdout).toMatch(/Cycle: (ping, pong|pong, ping)/u)
  expect(stdout).toContain("Unheard: ping emits /void")
  expect(stdout).toContain("Ignored: actors/notes.txt")
  expect(existsSync(join(project.dir, ".eva"))).toBe(false)
})

test("trace draws each event under its cause with its subscribers, and find and key look it up", async () => {
  const project = new Project({
    "actors/counter.ts": counter,
    "actors/fan.ts": actor(`{ on: "/fan", handle(_, ctx) { ctx.emit("/count/a", 1); ctx.emit("/count/b", 2) } }`),
  })
  await project.host()
  await project.json("emit", "/fan", '{"of":{"id":7,"name":"Ada"}}', "--id", "root", "--key", "k")
  await expect.poll(() => project.json("state", "counter", "k"), patiently).toEqual([{ total: 3 }])
  const [, ...tree] = (await project.run(["trace", "root"])).stdout.trimEnd().split("\n")
  expect(tree.map((line) => line.slice(12).replace(/ key=.*/u, ""))).toEqual([
    "/fan",
    "│ → fan: done",
    "├─ /count/a",
    "│  │ → counter: done",
    "│  └─ /counted",
    "└─ /count/b",
    "   │ → counter: done",
    "   └─ /counted",
  ])

  const where = ["--where", "of.id=7", "--where", "of.name=Ada"]
  expect(await project.json("find", "--key", "k", "--since", "1 hour", ...where)).toMatchObject([{ id: "root" }])
  expect(await project.run(["find", "--since", "2030-02-30"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("--since must be"),
  })
  expect((await project.run(["key", "k"])).stdout).toMatch(/State\n {2}counter {2}\{"total":3\}\n[^]*#1 .* \/fan /u)
})

test("invoke prints the output, or exits with the code of its error", async () => {
  const project = new Project({ "actors/counter.ts": counter, "actors/picky.ts": picky })
  await project.host()
  expect(JSON.parse((await project.run(["invoke", "/count/up", "-2"])).stdout)).toEqual({ total: -2 })
  expect(await project.run(["invoke", "picky", "7"])).toMatchObject({ code: 4, stderr: "eva: Not 7\n" })
  expect((await project.run(["invoke", "nobody"])).code).toBe(2)
})

test("dead letters are dropped by ID, and retried in order for one actor", async () => {
  const project = new Project({ "actors/a.ts": picky, "actors/b.ts": picky })
  await project.host()
  await project.run(["emit", "/picky", "-"], { input: "1\n2\n3\n" })
  const dead = (a: number, b: number) => [{ subscriptions: [{ deadLetters: a }, { deadLetters: b }] }]
  await expect.poll(() => project.json("status"), patiently).toMatchObject(dead(3, 3))
  expect((await project.run(["dead", "list", "--agent", "a"])).stdout).toMatch(/^a:2 .*\n.*\n.*Not 2$/mu)

  project.write("mended", "")
  await project.json("dead", "drop", "a:2")
  expect((await project.run(["dead", "groups"])).stdout).toMatch(/^3 +b +\w{12} .* b:1 +Not \*\n2 +a /mu)
  expect(await project.json("dead", "drop", "--all", "--since", "1 hour", "--dry-run")).toMatchObject([{ count: 5 }])
  expect(await project.json("dead", "retry", "--all", "--agent", "a")).toMatchObject([{ status: "done", done: 2 }])
  await expect.poll(() => project.json("state", "a"), patiently).toEqual([{ seen: [1, 3] }])
  expect(await project.json("status")).toMatchObject(dead(0, 3))
  expect((await project.run(["dead", "retry", "a:2"])).code).toBe(2)
})

test("terminal escapes in payloads, keys and errors are shown, not obeyed", async () => {
  const project = new Project({ "actors/picky.ts": picky })
  const daemon = await project.host()
  const text = "\u001b[2J\u009b31m\u0007\r\u007f\u202e"
  await project.json("emit", "/picky", JSON.stringify(text), "--key", text, "--id", "loud")
  await expect.poll(() => project.json("dead", "list"), patiently).toMatchObject([{ items: [{}] }])
  const commands = [
    ["tail", "--no-follow"],
    ["trace", "loud"],
    ["dead", "list"],
    ["dead", "list", "--json"],
    ["invoke", "picky", JSON.stringify(text)],
  ]
  const active = /[^\P{Control}\n]|\p{Bidi_Control}/u
  for (const args of commands) {
    const { stdout, stderr } = await project.run(args)
    expect(stdout + stderr).toContain("\\u001b[2J\\u009b31m")
    expect(stdout + stderr).not.toMatch(active)
  }
  expect(daemon.output.stdout + daemon.output.stderr).not.toMatch(active)
  expect(await project.json("tail", "/picky", "--no-follow")).toMatchObject([{ key: text, payload: text }])
})
