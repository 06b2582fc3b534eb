import { mkdirSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { expect, test } from "vitest"
import {
  createRuntime,
  defineActor,
  defineCapability,
  type InvokeResponse,
  loadLuaActor,
  type Runtime,
} from "../src/index.ts"
import { dead, fatal, folder, idle, logged, payloads, range, start, until } from "./helpers.ts"

const ask = (eva: Runtime, input?: unknown, key?: string): Promise<InvokeResponse> =>
  eva.invoke({ target: { agent: "lua" }, input, key })

const project = (files: Record<string, string>): string => {
  const dir = folder()
  mkdirSync(join(dir, "actors"))
  for (const [name, text] of Object.entries(files)) writeFileSync(join(dir, "actors", name), text)
  return dir
}

/** A runtime whose actor runs the case that its input names. Case number N is on line N + 2. */
const cases = async (bodies: ReadonlyArray<string>, limits = ""): Promise<Runtime> => {
  const source = [
    `actor = { retry = { attempts = 1 }, limits = { ${limits} } } local cases = {`,
    ...bodies.map((body) => `function(ctx) ${body} end,`),
    "} function on_event(event, ctx) return cases[event.payload + 1](ctx) end",
  ]
  return start({ actors: { lua: await loadLuaActor(source.join("\n"), "x.lua") } })
}

const expectFailures = async (table: ReadonlyArray<readonly [string, RegExp]>, limits?: string): Promise<void> => {
  const eva = await cases([...table.map(([body]) => body), "return 'well'"], limits)
  for (const [index, [body, message]] of table.entries())
    expect(await ask(eva, index), body).toMatchObject({ error: { message: expect.stringMatching(message) } })
  expect(await ask(eva, table.length)).toMatchObject({ output: "well" })
}

test("a script takes batches, the urgent ones first", async () => {
  const source = `actor = { on = "/in", emits = "/out", concurrency = 1, batch = { size = 2, wait = "1 hour" },
      priority = function(event) return event.key == "urgent" and 1 or 0 end }
    function on_batch(events, ctx) ctx.emit("/out", { ctx.key, #events, events[2].payload == nil }) end`
  const eva = await start({ actors: { lua: await loadLuaActor(source) } })
  await eva.publish(["plain", "plain", "urgent", "urgent"].map((key) => ({ topic: "/in", key, payload: null })))
  await idle(eva)
  expect(await payloads(eva, "/out")).toEqual(["urgent", "plain"].map((key) => [key, 2, true]))
  await expect(loadLuaActor("actor = { batch = { size = 2 } } function on_event() end")).rejects.toThrow("on_batch")
})

test("a file with a BOM and CRLF keeps state by key, emits and sets timers, across a restart", async () => {
  const source = `\uFEFFactor = { on = "/in", emits = "/out/**", state = { total = 0 } }
    function on_event(event, ctx)
      ctx.state.total = ctx.state.total + event.payload
      ctx.emit("/out/total", ctx.state.total)
      if event.payload < 0 then error({ kind = "invalid_argument", message = "negative" }) end
      if ctx.key == "b" then ctx.timer.set("nudge", 1, "late") end
    end
    function on_timer(timer, ctx) ctx.emit("/out/" .. timer.name, timer.payload) end`
  const dir = project({ "sum.lua": source.replaceAll("\n", "\r\n") })
  {
    await using eva = await createRuntime({ dir, logLevel: "none" })
    for (const payload of [1, -5, 2]) await eva.publish({ topic: "/in", key: "a", payload })
    expect((await dead(eva))[0]!.error).toMatchObject({
      kind: "invalid_argument",
      message: "actors/sum.lua:5: negative",
    })
    await idle(eva)
  }
  await using eva = await createRuntime({ dir, logLevel: "none" })
  await eva.publish({ topic: "/in", key: "b", payload: 10 })
  await until(async () => (await logged(eva, "/out/nudge")).length > 0)
  expect(await payloads(eva, "/out/**")).toEqual([1, 3, 10, "late"])
  expect([await eva.state("sum", "a"), await eva.state("sum", "b")]).toEqual([{ total: 3 }, { total: 10 }])
})

test("JSON comes back from Lua unchanged, and no global outlives its event", async () => {
  const lua = await loadLuaActor("function on_event(event) seen = (seen or 0) + 1 return { event.payload, seen } end")
  const eva = await start({ actors: { lua } })
  const input: unknown = JSON.parse(
    String.raw`{"__proto__":1,"":"\ufeffa\u0000b\u2028😀","1":[[],{},null,false,[null]],"n":[0.1,-3,9007199254740991,1e300],"z":null}`,
  )
  for (const _ of range(2)) expect(Reflect.get(await ask(eva, input), "output")).toEqual([input, 1])
})

test("it invokes actors and granted capabilities, and can catch their errors", async () => {
  const lua = await loadLuaActor(`actor = { capabilities = { "double" } }
    function on_event(event, ctx)
      local _, problem = pcall(ctx.invoke, { target = { agent = "refuser" } })
      return { ctx.invoke({ target = { capability = "double" }, input = event.payload }), problem.kind }
    end`)
  const refuser = defineActor({ handle: () => Promise.reject(fatal()) })
  const double = defineCapability({ execute: (input) => Number(input) * 2 })
  const eva = await start({ actors: { lua, refuser }, capabilities: { double } })
  const responses = await Promise.all(range(20).map((n) => ask(eva, n, `k${n}`)))
  expect(responses).toMatchObject(range(20).map((n) => ({ output: [n * 2, "invalid_argument"] })))
})

test("errors give the file and the line", () =>
  expectFailures([
    ["return ctx.missing.field", /^x\.lua:2: attempt to index a nil value/u],
    ["ctx.emit('no topic')", /^x\.lua:3: Topic/u],
    ["ctx.emit('/a', { f = print })", /^x\.lua:4: .* a function, at payload\.f/u],
    ["error({})", /^x\.lua:5: It raised a table/u],
    ["ctx.invoke({ target = { capability = 'none' } }) print()", /^x\.lua:6: There is no capability/u],
    ["local t = {} t.t = t return t", /holds itself/u],
    ["return { 1, nil, 3 }", /without gaps/u],
    ["return '\\xff'", /not UTF-8/u],
    ["return math.maxinteger", /past 2\^53/u],
    ["ctx.state.x = 0 / 0", /NaN, at state\.x/u],
  ]))

test("it reaches nothing of the system", async () => {
  const names = ["os", "io", "debug", "package", "require", "load", "loadfile", "dofile", "collectgarbage"]
  const eva = await cases([`return { ${names.map((name) => `${name} = ${name} and true`).join(", ")} }`])
  expect(Reflect.get(await ask(eva, 0), "output")).toEqual({})
})

test("limits on instructions and memory end the event, and the actor goes on", () =>
  expectFailures(
    [
      ["while true do end", /^x\.lua:2: .*100000 instructions/u],
      ["while true do pcall(function() while true do end end) end", /^x\.lua:3: .*instructions/u],
      ["local s = 'x' while true do s = s .. s end", /^x\.lua:4: .*memory/u],
      ["local t = {} for _ = 1, 60 do t = { t, t } end return t", /memory/u],
      ["local s = ('x'):rep(99999) while true do ctx.emit('/a', s) end", /memory/u],
    ],
    "instructions = 100000, memoryBytes = 2000000",
  ))

test("a pattern that runs away is ended by time, and costs no other event an attempt or a second call", async () => {
  const lua = await loadLuaActor(`actor = { capabilities = "wait", retry = { attempts = 1 }, limits = { time = 500 } }
    function on_event(event, ctx)
      if event.payload == "stall" then return (("a"):rep(99)):find(("a*"):rep(20) .. "b") end
      ctx.emit("/before")
      return ctx.invoke({ target = { capability = "wait" } })
    end`)
  const gate = Promise.withResolvers<string>()
  let calls = 0
  const wait = defineCapability({ execute: () => (calls++, gate.promise) })
  const eva = await start({ actors: { lua }, capabilities: { wait } })
  const waiting = ask(eva, "wait", "a")
  await until(() => calls === 1)
  const [stalled, behind] = [ask(eva, "stall", "b"), ask(eva, "wait", "c")]
  expect(await stalled).toMatchObject({ status: "timeout" })
  gate.resolve("through")
  expect([await waiting, await behind]).toMatchObject([{ output: "through" }, { output: "through" }])
  expect([calls, (await logged(eva, "/before")).length]).toEqual([2, 2])
})

test("a script at fault is refused at load, with its line", async () => {
  const handler = "\nfunction on_event() end"
  const dir = project({
    "a.lua": "\nfunction on_event( end",
    "b.lua": `actor = {\n  on = "orders" }${handler}`,
    "c.lua": `actor = { emit = "/a" }${handler}`,
    "d.lua": "local x = 1",
    "e.lua": `on = "/a"${handler}`,
  })
  await expect(createRuntime({ dir })).rejects.toThrow(
    /a\.lua:2: .*near 'end'[^]*b\.lua:2: .*orders[^]*c\.lua.*"emits"[^]*d\.lua.*on_event[^]*e\.lua.*actor = \{ on/u,
  )
})

test("key chooses the instance, and one that fails or runs away costs only its own event", async () => {
  const lua = await loadLuaActor(`
    actor = { on = "/sale", state = { n = 0 }, retry = { attempts = 1 }, limits = { time = "1 second" },
      key = function(event)
        if event.payload == "slow" then string.rep("a", 60):find(string.rep("a*", 20) .. "b") end
        return event.payload.shop
      end }
    function on_event(event, ctx) ctx.state.n = ctx.state.n + 1 end`)
  const eva = await start({ actors: { lua } })
  for (const payload of [{ shop: "a" }, null, "slow", ...range(200).map(() => ({ shop: "b" })), { shop: "a" }])
    await eva.publish({ topic: "/sale", payload })
  await idle(eva)
  expect([await eva.state("lua", "a"), await eva.state("lua", "b")]).toEqual([{ n: 2 }, { n: 200 }])
  expect((await eva.deadLetters()).items.map(({ error }) => error.message).toSorted()).toEqual([
    expect.stringContaining("actor.lua: It ran longer than its limit"),
    expect.stringContaining("actor.lua:5: attempt to index a nil value"),
  ])
})

test("migrate carries a state over a deploy", async () => {
  const data = folder()
  const first = await start({
    data,
    actors: { lua: await loadLuaActor("function on_event(_, ctx) ctx.state.euros = 3 end") },
  })
  await ask(first)
  await first.close()
  const lua = await loadLuaActor(`
    actor = { version = 2, migrate = function(state, from) return { cents = state.euros * 100, from = from } end }
    function on_event(_, ctx) return ctx.state end`)
  expect(await ask(await start({ data, actors: { lua } }))).toMatchObject({ output: { cents: 300, from: 1 } })
})

test("view shows a user their part of a state", async () => {
  const lua = await loadLuaActor(`
    actor = { state = { ann = 1 }, view = function(state, context) return state[context.principal.id] end }
    function on_event() end`)
  const eva = await start({ actors: { lua } })
  expect([await eva.as({ id: "ann" }).state("lua"), await eva.as({ id: "bob" }).state("lua")]).toEqual([1, null])
})

test("an event that starts over and invokes in another order gets each call's own answer", async () => {
  // The flag is lost with the thread, so the order changes as that of `pairs` may.
  const calls: Array<unknown> = []
  const gate = Promise.withResolvers<void>()
  const lua = await loadLuaActor(`actor = { capabilities = "ship", limits = { time = 500 } }
    function on_event(event, ctx)
      if event.payload == "flip" then string.flipped = true return end
      if event.payload == "stall" then return (("a"):rep(99)):find(("a*"):rep(20) .. "b") end
      local labels = {}
      for _, item in ipairs(string.flipped and { "b", "a" } or { "a", "b" }) do
        labels[item] = ctx.invoke({ target = { capability = "ship" }, input = item })
      end
      return labels
    end`)
  const ship = defineCapability({ execute: async (item) => (calls.push(item) === 2 && (await gate.promise), item) })
  const eva = await start({ actors: { lua }, capabilities: { ship } })
  await ask(eva, "flip", "a")
  const shipping = ask(eva, "go", "a")
  await until(() => calls.length === 2)
  await ask(eva, "stall", "b")
  gate.resolve()
  expect([await shipping, calls]).toMatchObject([{ output: { a: "a", b: "b" } }, ["b", "a"]])
})
