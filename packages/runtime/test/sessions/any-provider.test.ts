import { diagnoseHistory } from "../../../testing/src/checks/SessionChecks.ts"
import { expect, test } from "vitest"
import { defineTool, type Model, type ModelReply, type ModelRequest } from "../../src/index.ts"
import { range, seeded } from "../helpers.ts"
import { dataOf } from "./kit.ts"
import { failure, isSummary, shown, world } from "./provider-kit.ts"

type Trick = (call: Parameters<Model["generate"]>[1]) => ModelReply

const usage = { input: 0, output: 0 }
const reply = (content: ModelReply["content"], finish: ModelReply["finish"] = "stop"): ModelReply => ({
  content,
  finish,
  usage,
})
const text = (words: string) => ({ type: "text", text: words }) as const
const raise = (error: unknown): never => {
  throw error
}

/** What a provider may keep on answering to one request. */
const LASTING: ReadonlyArray<Trick> = [
  () => raise(failure("invalid_argument", { context: { overflow: true } })),
  () => raise(failure("invalid_argument")),
  () => raise(failure("not_found")),
  () => raise(failure("permission_denied")),
  () => raise(failure("unavailable")),
  () => raise(failure("unavailable", { retryable: false })),
  () => raise(failure("timeout")),
  () => raise(failure("resource_exhausted")),
  () => raise(new TypeError("terminated")),
  ({ onDelta }) => (onDelta("text", "Half a"), raise(failure("unavailable"))),
  () => reply([]),
  () => reply([{ type: "reasoning", text: "Hm." }]),
]

const TRICKS: ReadonlyArray<Trick> = [
  ...LASTING,
  () => raise(failure("resource_exhausted", { context: { retryAfterMs: 20_000 } })),
  () => raise(failure("resource_exhausted", { context: { retryAfterMs: 400_000 } })),
  () => raise(failure("resource_exhausted", { retryable: false })),
  () => raise(failure("unauthenticated")),
  () => raise("nonsense"),
  () => reply([text("No.")], "refusal"),
  () => reply([text("Cut"), { type: "tool-call", id: "", name: "pay", arguments: `{"order":"cut"}` }], "length"),
  // A reply of the wrong shape.
  () => ({ content: 5 }) as never,
]

/** Pays once for a message that says so, unless its history shows the call or is only a summary. */
const behave = (request: ModelRequest): ModelReply => {
  const last = request.messages.at(-1)
  const said = last?.role === "user" && request.tools.length > 0 ? JSON.stringify(last.content) : ""
  const order = /"pay (\d+)/u.exec(said)?.[1]
  if (isSummary(request) || !order) return reply([{ type: "reasoning", text: "Hm.", opaque: "signed" }, text("ok")])
  return reply([{ type: "tool-call", id: "same", name: "pay", arguments: JSON.stringify({ order }) }])
}

test.each(range(40))(
  "after any mix of failures, the next message is answered and no tool has run twice: seed %i",
  async (seed) => {
    const chance = seeded((seed + 1) * 104_729)
    const pick = <A>(choices: ReadonlyArray<A>): A => choices[Math.floor(chance() * choices.length)]!
    const faults: Array<string> = []
    // The provider fails at random while `rate` is above 0. For good, it fails on whatever holds one kind of thing.
    let rate = pick([0.3, 0.6, 0.9, 1])
    const [grudge, lasting] = [pick(["signed", btoa("photo"), "paid", "word word", "none"]), pick(LASTING)]
    const model = (id: string): Model => ({
      id,
      contextWindowTokens: pick([8000, 100_000]),
      async generate(request, call) {
        faults.push(...[diagnoseHistory(request.messages) ?? []].flat())
        if (chance() < rate) return pick(TRICKS)(call)
        return shown(request).includes(grudge) ? lasting(call) : behave(request)
      },
    })
    const orders: Array<unknown> = []
    const pay = defineTool({
      description: "Pays",
      inputSchema: { type: "object" },
      execute: (input) => (orders.push(JSON.stringify(input)), "paid"),
    })
    const agent = {
      model: model("house/m"),
      fallback: pick([[], [model("house/spare")], [model("away/m")]]),
      retry: { attempts: pick([1, 2, 5]) },
      outageTimeout: "3 minutes",
      tools: { pay },
      defaultTools: false,
    } as const
    const eva = await world({ a: agent }, seed)
    await eva.publish({ topic: "/a", key: "k", payload: "Hello" })
    await eva.advance("10 minutes")
    const session = eva.sessions.open((await eva.sessions.list()).items[0]!.sessionId)

    for (const turn of range(6)) {
      const words = `${pick(["pay", "pay", "note"])} ${turn} ${"word ".repeat(pick([0, 0, 2000]))}`
      const photo = { type: "image", mediaType: "image/png", data: btoa("photo") } as const
      const before = (await dataOf(session, "turn.completed")).length
      await pick([
        () => session.post(words),
        () => session.post([text(words), photo]),
        () => eva.publish({ topic: "/a", key: "k", payload: words }),
      ])()
      if (chance() < 0.3) {
        await eva.advance(pick([0, 1500, 20_000]))
        await eva.crash()
        await eva.restart()
      }
      for (let hours = 0; hours < 3 && (await dataOf(session, "turn.completed")).length === before; hours++)
        await eva.advance("1 hour")
      expect(await dataOf(session, "turn.completed")).toHaveLength(before + 1)
    }

    rate = 0
    expect(await eva.until(session.send("Are you there?"))).toMatchObject({ stopReason: "final", text: "ok" })
    expect([faults, orders]).toEqual([[], [...new Set(orders)].filter((order) => !String(order).includes("cut"))])
    await eva.verify()
  },
)
