import { expect, test } from "vitest"
import { patiently, Project } from "./Project.ts"

const served = async (): Promise<Project> => {
  const project = new Project()
  await project.host()
  return project
}

const lines = (amount: number): string =>
  Array.from({ length: amount }, (_, index) => `{"topic":"/n","payload":${index + 1}}\n`).join("")

test("an event with an ID is stored once, and other content under that ID is refused", async () => {
  const project = await served()
  const args = ["emit", "/a", '{"n":1}', "--key", "org/repo#1", "--id", "one"]
  expect(await project.json(...args)).toEqual([{ id: "one", seq: 1, duplicate: false }])
  expect(await project.json(...args)).toEqual([{ id: "one", seq: 1, duplicate: true }])
  expect((await project.run(["emit", "/b", "--id", "one"])).code).toBe(2)
  expect(await project.json("tail", "--no-follow")).toMatchObject([{ key: "org/repo#1", payload: { n: 1 } }])
})

test("an integer that would be rounded is refused, as an argument and in a file", async () => {
  const project = await served()
  const id = "9007199254740993"
  const refused = { code: 2, stderr: expect.stringContaining(`Send it as a string: "${id}"`) }
  expect(await project.run(["emit", "/a", `{"id":${id}}`])).toMatchObject(refused)
  expect(await project.run(["emit", "/a", "-"], { input: `1e21\n${id}\n` })).toMatchObject(refused)
  expect(await project.json("tail", "--no-follow")).toMatchObject([{ payload: 1e21 }])
})

test("a file with a BOM, CRLF, blank lines and no last newline reads like a clean one", async () => {
  const project = await served()
  // Longer than one read, so that some emoji is split between two.
  const text = `a\u2028b${"🙂".repeat(150_001)}`
  project.write("in.ndjson", `\uFEFF{"topic":"/a","payload":"${text}"}\r\n\r\n  \r\n{"topic":"/b","key":"own"}`)
  expect(await project.json("emit", "--file", "in.ndjson", "--key", "default")).toMatchObject([{ stored: 2 }])
  expect(await project.json("tail", "--no-follow")).toMatchObject([
    { topic: "/a", key: "default", payload: text },
    { topic: "/b", key: "own" },
  ])
})

test("a bad line is named, and exactly the lines before it are stored", async () => {
  const project = await served()
  const bad = ["{oops", '{"topic":"no-slash"}', '{"topic":"/eva/x"}', '{"topic":"/a","paylod":1}', "[1]", '"\xff"']
  for (const line of bad) {
    const input = Buffer.from(`${lines(700)}\n${line}\n${lines(50)}`, "latin1")
    const { code, stderr } = await project.run(["emit"], { input })
    expect(code, line).toBeOneOf([2, 3])
    expect(stderr, line).toContain("standard input, line 702: ")
    expect(stderr, line).toContain("Stored 700 events, up to line 700, and nothing after it.")
  }
  expect(await project.json("status")).toMatchObject([{ head: 700 * bad.length }])
})

test("with --id, a mended file can be sent again and keeps its order", async () => {
  const project = await served()
  project.write("in.ndjson", `${lines(5000)}oops\n`)
  expect((await project.run(["emit", "-f", "in.ndjson", "--id", "batch"])).code).toBe(2)
  project.write("in.ndjson", lines(9000))
  const tally = await project.json("emit", "-f", "in.ndjson", "--id", "batch")
  expect(tally).toEqual([{ stored: 4000, duplicates: 5000, lastLine: 9000 }])
  const inOrder = Array.from({ length: 9000 }, (_, index) => ({ payload: index + 1 }))
  expect(await project.json("tail", "--no-follow")).toMatchObject(inOrder)
})

test("a line from a slow pipe is published at once, and Ctrl-C says what was stored", async () => {
  const project = await served()
  const tail = project.start(["tail", "/slow", "--after", "0"])
  const emit = project.start(["emit", "/slow", "-"])
  emit.child.stdin.write('"first"\n')
  await expect.poll(() => tail.output.stdout, patiently).toContain('"first"')
  emit.child.kill("SIGINT")
  expect(await emit.ended).toMatchObject({ code: 1, stderr: expect.stringContaining("Stored 1 event, up to line 1") })
})

test("a missing file and an endless line are refused by name", async () => {
  const project = await served()
  const missing = await project.run(["emit", "--file", "nope.ndjson"])
  expect(missing).toMatchObject({ code: 2, stderr: expect.stringContaining("nope.ndjson") })
  const endless = project.start(["emit"])
  endless.child.stdin.write(Buffer.alloc(17 * 1024 * 1024, "x"))
  expect(await endless.ended).toMatchObject({ code: 2, stderr: expect.stringMatching(/line 1: .* larger than/u) })
})

test("a reader that leaves early ends tail quietly", async () => {
  const project = await served()
  await project.runAlone(["emit"], { input: lines(20_000) })
  const tail = project.start(["tail", "--after", "0"])
  tail.child.stdout.once("data", () => tail.child.stdout.destroy())
  expect(await tail.ended).toMatchObject({ code: 0, stderr: "" })
})
