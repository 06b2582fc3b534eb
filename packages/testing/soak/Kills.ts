import assert from "node:assert/strict"
import { type ChildProcess, fork } from "node:child_process"
import { once } from "node:events"
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { setTimeout as sleep } from "node:timers/promises"
import { type ClientOptions, createClient } from "@evabus/client"
import { type Event, EvaError, type Receipt } from "@evabus/core"
import { checkLog } from "@evabus/testing"
import { seeded } from "../src/world/Faults.ts"

type Client = ReturnType<typeof createClient>

const KEYS = ["a", "b", "c", "d", "e", "f", "g", "h"]
const PAUSE_MILLIS = 10
const MAX_LIFE_MILLIS = 400
const DRAIN_MILLIS = 600_000
/** The share of kills that may come before the daemon is ready, while it recovers from the one before. */
const EARLY_KILLS = 0.15
/** Work that was under way at several kills in a row is taken for their cause, and becomes a dead letter. */
const BLAMED = /The process died \d+ times/u

/** Load that goes on across kills. Every call is repeated, with the same ID, until it is acknowledged. */
class Load {
  client: Client | undefined
  stopping = false
  readonly receipts: Array<Receipt> = []
  readonly sent = new Map<string, number>()

  async insist<A>(call: (client: Client) => Promise<A>): Promise<A> {
    for (; ; await sleep(PAUSE_MILLIS)) {
      try {
        if (this.client) return await call(this.client)
      } catch (error) {
        if (!EvaError.from(error).retryable) throw error
      }
    }
  }

  async publish(name: string, event: (n: number) => { topic: string; key: string; payload: unknown }): Promise<void> {
    for (let n = 0; !this.stopping; await sleep(PAUSE_MILLIS)) {
      this.receipts.push(await this.insist((client) => client.publish({ ...event(n), id: `${name}-${n}` })))
      this.sent.set(name, ++n)
    }
  }

  /** Plays the person: allows what is new, and refuses to run again what was cut off. Gives how many it answered. */
  async approve(): Promise<number> {
    const { items } = await this.insist((client) => client.approvals.list())
    const answers = items.map(({ sessionId, requestId, outcomeUnknown }) =>
      this.insist((client) =>
        client.approvals.answer({ sessionId, requestId, decision: outcomeUnknown ? "deny" : "allow" }),
      ),
    )
    return (await Promise.all(answers)).length
  }

  async run(): Promise<void> {
    const approving = async (): Promise<void> => {
      while (!this.stopping) await this.approve().then(() => sleep(PAUSE_MILLIS))
    }
    await Promise.all([
      ...KEYS.map((key) => this.publish(key, (payload) => ({ topic: "/work", key, payload }))),
      this.publish("ask", (n) => ({ topic: "/ask", key: `ask ${n}`, payload: n % 3 === 0 ? "A refund." : "A note." })),
      approving(),
    ])
  }
}

const judge = async (
  client: Client,
  { receipts, sent }: Load,
  effects: Array<string>,
): Promise<Record<string, number>> => {
  const events: Array<Event> = await Array.fromAsync(client.events({ follow: false }))
  assert.deepEqual(checkLog(events, { receipts, finished: true }).slice(0, 10), [])
  const on = Map.groupBy(events, ({ topic }): string => topic)
  const count = (topic: string): number => on.get(topic)?.length ?? 0

  let work = 0
  for (const key of KEYS) {
    const total = sent.get(key) ?? 0
    assert.deepEqual(await client.state("ledger", key), { count: total, last: total - 1, disorder: 0 })
    work += total
  }
  for (const topic of ["/work", "/counted", "/later"]) assert.equal(count(topic), work, topic)
  assert.equal(count("/answered"), sent.get("ask") ?? 0, "answers")
  assert.equal(new Set(effects).size, effects.length, "An effect happened twice.")

  const letters = events
    .filter(({ topic }) => topic.startsWith("/eva/dead/"))
    .map(({ payload }) => JSON.stringify(payload))
  const dead = letters.filter((letter) => !BLAMED.test(letter))
  for (const letter of dead) assert.match(letter, /Outcome unknown/u)
  assert.equal(count("/paid") + dead.length, work, "Each payment is made or is a dead letter.")
  const unknown = on
    .get("/eva/session/clerk/input.requested")
    ?.filter(({ payload }) => JSON.stringify(payload).includes("outcomeUnknown"))
  return {
    events: events.length,
    receipts: receipts.length,
    repeatedReceipts: receipts.filter(({ duplicate }) => duplicate).length,
    turns: count("/answered"),
    effects: effects.length,
    blamedAndRetried: letters.length - dead.length,
    stepsUnknown: dead.length,
    toolsUnknown: unknown?.length ?? 0,
  }
}

/** Kills a loaded daemon `kills` times with SIGKILL, lets it finish, and holds its log against all that was promised. */
export const killSoak = async (kills: number, seed = 1): Promise<Record<string, number>> => {
  const folder = mkdtempSync(join(tmpdir(), "evabus-soak-"))
  writeFileSync(join(folder, "effects"), "")
  const random = seeded(`kills ${seed}`)
  const load = new Load()
  const loaded = load.run()
  let child: ChildProcess | undefined

  const start = (): { ready: Promise<unknown>; exited: Promise<unknown> } => {
    const self = (child = fork(join(import.meta.dirname, "daemon.ts"), [folder], { execArgv: [] }))
    const exited = once(self, "exit").then(([code, signal]) =>
      assert.equal(signal, "SIGKILL", `The daemon exited with ${code}.`),
    )
    const connect = ([address]: Array<ClientOptions>): unknown =>
      self.killed || (load.client = createClient({ ...address!, retryFor: 0 }))
    return { ready: Promise.race([once(self, "message").then(connect), exited]), exited }
  }

  try {
    let startMillis = 0
    for (let kill = 0; kill < kills; kill++) {
      const began = performance.now()
      const { ready, exited } = start()
      if (kill > 0 && random.nextDoubleUnsafe() < EARLY_KILLS)
        await sleep(startMillis * (0.7 + 0.3 * random.nextDoubleUnsafe()))
      else {
        await ready
        startMillis = performance.now() - began
        await Promise.race([loaded, sleep(random.nextDoubleUnsafe() * MAX_LIFE_MILLIS)])
      }
      child!.kill("SIGKILL")
      load.client = undefined
      await exited
    }

    await start().ready
    load.stopping = true
    await loaded
    const client = load.client!
    const isDone = async (): Promise<boolean> => {
      const { head, timers, subscriptions } = await client.status()
      const blamed = (await client.deadLetters({ limit: 1000 })).items.filter(({ error }) => BLAMED.test(error.message))
      for (const { id } of blamed) await client.retryDeadLetter(id)
      const isQuiet =
        (await load.approve()) === 0 && timers === 0 && subscriptions.every(({ backlog }) => backlog === 0)
      return isQuiet && blamed.length === 0 && (await client.status()).head === head
    }
    for (const deadline = performance.now() + DRAIN_MILLIS; !(await isDone()); await sleep(PAUSE_MILLIS))
      assert.ok(performance.now() < deadline, `The work never finished: ${JSON.stringify(await client.status())}`)

    const figures = await judge(client, load, readFileSync(join(folder, "effects"), "utf8").split("\n").slice(0, -1))
    rmSync(folder, { recursive: true })
    return { kills, ...figures }
  } catch (cause) {
    throw new Error(`The soak failed, and its store is kept in ${folder}.`, { cause })
  } finally {
    load.stopping = true
    child?.kill("SIGKILL")
  }
}
