import { createClient } from "@evabus/client"
import type { Event } from "@evabus/core"
import { readFileSync, renameSync } from "node:fs"
import { join } from "node:path"
import { expect, test } from "vitest"
import { counter, patiently, Project } from "./Project.ts"

test("a backup and an export each bring a project's work to another folder", async () => {
  const files = { "actors/counter.ts": counter }
  const [old, restored, imported] = [new Project(files), new Project(files), new Project(files)]
  const [backup, lines] = [join(old.dir, "backup"), join(old.dir, "events.jsonl")]
  await Promise.all([old.host(), imported.host()])
  await old.json("emit", "/count/a", "2")
  await expect.poll(() => old.json("state", "counter"), patiently).toEqual([{ total: 2 }])
  await old.json("invoke", "counter", "3", "--key", "other")
  await Promise.all([old.json("backup", "backup"), old.json("export", "events.jsonl")])
  expect(JSON.parse(readFileSync(lines, "utf8").split("\n")[0]!)).toMatchObject({
    seq: 1,
    topic: "/count/a",
    payload: 2,
  })

  await restored.json("restore", backup)
  expect(await restored.run(["restore", backup])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("--replace"),
  })
  const held = /is held.*"eva release"/u
  expect((await restored.run(["doctor"])).stdout).toMatch(held)
  await restored.host()
  for (const command of ["status", "doctor"]) expect((await restored.run([command])).stdout).toMatch(held)
  await restored.json("emit", "/count/a", "5", "--id", "waits")
  expect((await restored.run(["release"])).stdout).toMatch(
    /^ {2}counter: 1 unfinished event\n.* waits +\/count\/a$[^]*still held/mu,
  )
  expect(await restored.json("state", "counter")).toEqual([{ total: 2 }])
  expect(await restored.json("release", "--yes")).toMatchObject([{ released: true }])
  await expect.poll(() => restored.json("state", "counter"), patiently).toEqual([{ total: 7 }])
  expect(await restored.json("state", "counter", "other")).toEqual([{ total: 3 }])

  expect(await imported.json("import", lines)).toMatchObject([{ stored: 1, skipped: { derived: 2, runtime: 2 } }])
  expect(await imported.json("import", lines)).toMatchObject([{ stored: 0, duplicates: 1 }])
  await expect.poll(() => imported.json("state", "counter"), patiently).toEqual([{ total: 2 }])
})

test("the operator pauses, replays and prunes, and a user's token cannot", async () => {
  const project = new Project({
    "actors/counter.ts": counter,
    "eva.yaml": "retention:\n  - { pattern: /counted, maxAge: 0 }",
  })
  const { url } = await project.host()
  await project.json("emit", "/count/a", "2")
  await expect.poll(() => project.json("state", "counter"), patiently).toEqual([{ total: 2 }])
  await project.json("pause", "counter")
  expect(await project.json("replay", "counter", "--after", "0")).toEqual([{ events: 1 }])
  expect((await project.run(["status"])).stdout).toMatch(/^counter +paused +1 /mu)
  expect(await project.json("prune")).toMatchObject([{ events: 1 }])
  const [{ token }] = (await project.json("token", "create", "ada")) as [{ token: string }]
  const response = await fetch(`${url}/v1/subscriptions/counter/resume`, {
    method: "POST",
    headers: { authorization: `Bearer ${token}` },
  })
  expect(response.status).toBe(403)
})

test("eva doctor names a missing key, with or without a daemon", async () => {
  const project = new Project({ "eva.yaml": "model: anthropic/claude", "agent/instructions.md": "Help." })
  const options = { env: { ANTHROPIC_API_KEY: "" } }
  const failure = { code: 1, stdout: expect.stringMatching(/^failed +model anthropic\/claude .*ANTHROPIC_API_KEY/mu) }
  expect(await project.run(["doctor"], options)).toMatchObject(failure)
  await project.serve(options)
  const deep = await project.run(["doctor", "--deep"])
  expect(deep).toMatchObject(failure)
  expect(deep.stdout).toMatch(/^ok +integrity[^]*^ok +agent: sandbox +just-bash ran/mu)
})

test("an import keeps senders' equal IDs apart, each with its own causes", async () => {
  const [old, imported] = [new Project({ "actors/counter.ts": counter }), new Project()]
  const [{ url }] = await Promise.all([old.host(), imported.host()])
  for (const [index, user] of ["one", "two"].entries()) {
    const [{ token }] = (await old.json("token", "create", user, "--publish", "/**")) as [{ token: string }]
    const shop = createClient({ url, token })
    await shop.publish({ topic: "/count/a", id: "order", key: user, payload: index + 1 })
    await shop.publish({ topic: "/paid", id: "paid", key: user, causationId: "order" })
    await shop.close()
    await expect.poll(() => old.json("state", "counter", user), patiently).toEqual([{ total: index + 1 }])
    await old.json("export", `${user}.jsonl`)
    expect(await imported.json("import", join(old.dir, `${user}.jsonl`), "--derived")).toMatchObject([
      { stored: 3, duplicates: 3 * index },
    ])
  }
  const orders = (await imported.json("tail", "/count/a", "--no-follow")) as Array<Event>
  expect(orders).toMatchObject([
    { id: "order", source: "user:one" },
    { id: "order", source: "user:two" },
  ])
  for (const { seq, key } of orders) {
    const [tree] = (await imported.json("trace", `#${seq}`)) as [Array<Event>]
    expect(tree.map((event) => event.key)).toEqual([key, key, key])
  }
})

test("eva names the commands that rename or resume an actor whose file was renamed", async () => {
  const project = new Project({ "actors/counter.ts": counter })
  await project.host()
  await project.json("invoke", "counter", "3")
  renameSync(join(project.dir, "actors/counter.ts"), join(project.dir, "actors/tally.ts"))
  for (const command of ["reload", "status"])
    expect((await project.run([command])).stdout).toMatch(/"eva orphans rename counter tally".*"eva resume tally"/u)
  await project.json("orphans", "rename", "counter", "tally")
  await project.json("invoke", "tally", "4")
  expect(await project.json("state", "tally")).toEqual([{ total: 7 }])
})
