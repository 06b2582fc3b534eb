import { type ChildProcess, spawn } from "node:child_process"
import { once } from "node:events"
import { cpSync, mkdtempSync, rmSync, symlinkSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { createInterface } from "node:readline"
import { createClient } from "evabus/client"
import { createTestRuntime, simulate } from "evabus/testing"
import { expect, onTestFinished, test, vi } from "vitest"
import { bin } from "../../packages/cli/test/Project.ts"
import { opened, type Post, pressed, replied, startFakes } from "./lib/fakes.ts"

const dir = import.meta.dirname
const root = join(dir, "../..")
const LOCAL = "http://localhost"

const until = <A>(check: () => A | Promise<A>): Promise<A> => vi.waitFor(check, { timeout: 30_000, interval: 10 })

const setUp = async (onPost: (post: Post) => unknown = () => {}) => {
  const posts: Array<Post> = []
  const fakes = await startFakes((post) => (posts.push(post), onPost(post)))
  onTestFinished(() => (fakes[Symbol.dispose](), void vi.unstubAllEnvs()))
  for (const [name, value] of Object.entries({ ...fakes.env, TRIAGE_MODEL: "" })) vi.stubEnv(name, value)
  return {
    texts: (kind: Post["kind"]) => posts.filter((post) => post.kind === kind).map(({ text }) => text),
    button: (index: number) =>
      until(() => posts.filter(({ allow }) => allow)[index]?.allow ?? expect.fail("No button")),
  }
}

test("an issue is labelled and answered once approved; a reply cancels its reminder; the digest lists it", async () => {
  const { texts, button } = await setUp()
  await using eva = await createTestRuntime({ dir, patience: "30 seconds" })
  for (const issue of [7, 7, 8]) expect((await eva.fetch(opened(LOCAL, issue))).status).toBe(202)
  await eva.settle()
  expect([texts("labels"), texts("comments")]).toEqual([["bug", "bug"], []])
  await eva.fetch(pressed(LOCAL, await button(0), eva.now()))
  await eva.fetch(replied(LOCAL, 7))
  await eva.fetch(replied(LOCAL, 8, "NONE"))
  await eva.advance("3 days")
  expect(texts("comments")).toEqual([expect.stringContaining("Thank you")])
  expect(texts("slack").slice(2)).toEqual([
    "Allowed by slack:UMAINTAINER.",
    expect.stringMatching(/^New since the last digest:(\n• acme\/shop#[78] \(bug\): Checkout crashes){2}$/u),
    "acme/shop#8 has had no reply for a day.",
  ])
})

test("wherever the process dies, the comment is posted once or a person is asked", async () => {
  await setUp()
  const seen = new Set<string>()
  await simulate({
    dir,
    runs: 40,
    horizon: "1 hour",
    patience: "30 seconds",
    services: () => {
      const comments: Array<string> = []
      return { comments, label: async () => {}, comment: async (_: unknown, body: string) => comments.push(body) }
    },
    async scenario(eva) {
      const payload = { repository: "acme/shop", issue: 7, title: "Crash", body: "" }
      await eva.publish({ topic: "/issues/opened", key: "acme/shop#7", id: "issue-7", payload })
      await eva.settle()
      await eva.approve()
    },
    async check(eva, { comments }) {
      const asked = (await eva.approvals.list()).items.some(({ outcomeUnknown }) => outcomeUnknown)
      expect(asked ? [0, 1] : [1]).toContain(comments.length)
      seen.add(asked ? "asked" : "posted")
    },
  })
  expect(seen).toEqual(new Set(["asked", "posted"]))
})

test("killed with -9 inside each call to GitHub or Slack, it comments once and asks in Slack", async () => {
  const project = mkdtempSync(join(tmpdir(), "github-triage-"))
  cpSync(dir, project, { recursive: true, filter: (path) => !/\.(?:eva|env)$/u.test(path) })
  symlinkSync(join(root, "node_modules"), join(project, "node_modules"), "junction")

  let daemon: ChildProcess
  let exited: Promise<unknown>
  const kill = (): Promise<unknown> => (daemon.kill("SIGKILL"), exited)
  const spared = new Set<string>()
  // The first post of each kind lands, and the daemon dies before it hears so.
  const { texts, button } = await setUp(({ kind }) => !spared.has(kind) && spared.add(kind) && kill())
  onTestFinished(() => kill().then(() => rmSync(project, { recursive: true })))

  const serve = async (): Promise<string> => {
    const env = { ...process.env, EVA_TOKEN: "a-token-for-this-test", EVA_DATABASE_URL: undefined }
    const args = [bin, "serve", "--port", "0"]
    daemon = spawn(process.execPath, args, { cwd: project, env, stdio: ["ignore", "pipe", "inherit"] })
    exited = once(daemon, "exit")
    for await (const line of createInterface(daemon.stdout!)) {
      const url = /^Listening on (\S+)/u.exec(line)?.[1]
      if (url) return url
    }
    return "It was killed as it started."
  }
  const restart = (): Promise<string> => exited.then(serve)

  await fetch(opened(await serve(), 7)).catch(() => {}) // Dies in the label,
  await restart() // then in the request for approval,
  let url = await restart()
  expect((await fetch(opened(url, 7))).status).toBe(202)
  await fetch(pressed(url, await button(0))).catch(() => {}) // then in the comment.
  url = await restart()

  const eva = createClient({ url, token: "a-token-for-this-test" })
  onTestFinished(() => eva.close())
  expect((await fetch(pressed(url, await button(0)))).status).toBe(200)
  expect(await button(1)).not.toBe(await button(0))
  expect((await eva.approvals.list()).items).toMatchObject([{ tool: "comment", outcomeUnknown: true }])
  expect((await eva.deadLetters()).items[0]?.error.message).toContain("Outcome unknown")
  expect([texts("labels").length, texts("comments").length]).toEqual([2, 1])
})
