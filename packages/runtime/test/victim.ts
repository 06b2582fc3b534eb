// The process that the crash tests kill. Usage: victim.ts <scene> <data folder>
import { writeSync } from "node:fs"
import { setTimeout as sleep } from "node:timers/promises"
import { createRuntime, defineActor, defineWorkflow, type EvaError } from "../src/index.ts"

const [scene = "", data] = process.argv.slice(2)
const say = (line: string): void => void writeSync(1, `${line}\n`)
const die = (): void => void process.kill(process.pid, "SIGKILL")
const forever = (): Promise<void> => sleep(600_000)
const host = { data, logLevel: "none" } as const

const scenes: Record<string, () => Promise<unknown>> = {
  async busy() {
    const counter = defineActor({
      on: "/in",
      state: [] as Array<unknown>,
      async handle({ payload, seq }, ctx) {
        if (seq % 7 === 0) await sleep(3)
        ctx.state.push(payload)
        ctx.emit("/out", payload)
      },
    })
    const eva = await createRuntime({ ...host, actors: { counter } })
    for (let next = 0; ; next += 10) {
      await eva.publish(Array.from({ length: 10 }, (_, key) => ({ topic: "/in", key: `k${key}`, payload: next + key })))
      say(String(next + 10))
    }
  },

  async map() {
    const items = Array.from({ length: 20_000 }, (_, n) => n)
    const flow = defineWorkflow({
      on: "/go",
      run: (_, ctx) =>
        ctx.map("all", items, (n, item) =>
          item.step("work", () => (n === 12_000 ? die() : say(String(n)), n), { idempotent: true }),
        ),
    })
    const eva = await createRuntime({ ...host, workflows: { flow } })
    await eva.publish({ topic: "/go" })
  },

  async flooded() {
    const counter = defineActor({
      on: "/in",
      state: -1,
      async handle({ payload }, ctx) {
        if (payload === 400) die()
        await sleep(1)
        ctx.state = Number(payload)
      },
    })
    const eva = await createRuntime({ ...host, actors: { counter } })
    await eva.publish(Array.from({ length: 900 }, (_, payload) => ({ topic: "/in", key: `k${payload % 3}`, payload })))
  },

  async poison() {
    const counter = defineActor({
      on: "/in",
      state: 0,
      retry: { attempts: 2 },
      async handle({ payload }, ctx) {
        await sleep(payload === "poison" ? 2 : 10)
        if (payload === "poison") die()
        ctx.state++
      },
    })
    const eva = await createRuntime({ ...host, actors: { counter } })
    const events = ["a", "b", "poison", "c", "d"].map((payload) => ({
      topic: "/in",
      key: payload,
      id: payload,
      payload,
    }))
    await eva.publish([...events, { topic: "/in", key: "poison", id: "behind" }])
    while ((await eva.status()).subscriptions[0]!.backlog > 0) await sleep(5)
    await eva.close()
  },

  async cramped() {
    const eva = await createRuntime({
      ...host,
      actors: { echo: defineActor({ on: "/in", handle: (_, ctx) => ctx.emit("/out") }) },
    })
    let accepted = 0
    for (let refused = 0; refused < 3;) {
      await eva.publish({ topic: "/in", payload: "x".repeat(50_000) }).then(
        () => accepted++,
        (error: EvaError) => (refused++, say(error.kind), sleep(150)),
      )
    }
    say(`${accepted} of ${(await Array.fromAsync(eva.events({ pattern: "/in", follow: false }))).length}`)
    await eva.close()
  },

  async stuck() {
    const payer = defineActor({
      on: "/pay",
      async handle({ key }, ctx) {
        await ctx.step("reserve", () => "reserved")
        const charge = ({ idempotencyKey }: { idempotencyKey: string }): Promise<void> => {
          say(`${key} ${idempotencyKey}`)
          return forever()
        }
        await ctx.step("charge", charge, { idempotent: key === "safe" })
      },
    })
    const caller = defineActor({
      on: "/ask",
      handle: (_, ctx) => ctx.invoke({ target: { agent: "callee" }, input: 1 }),
    })
    const callee = defineActor({ handle: () => (say("asked"), forever()) })
    const alarm = defineActor({ on: "/arm", handle: (_, ctx) => ctx.timer.set("ring", 1500, "up") })
    const eva = await createRuntime({ ...host, actors: { alarm, payer, caller, callee } })
    await eva.publish([
      { topic: "/arm" },
      { topic: "/pay", key: "safe" },
      { topic: "/pay", key: "risky" },
      { topic: "/ask" },
    ])
  },
}

await scenes[scene]!()
