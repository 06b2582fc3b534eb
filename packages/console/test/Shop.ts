import {
  always,
  createRuntime,
  defineActor,
  defineAgent,
  defineSchedule,
  defineTool,
  defineWorkflow,
  EvaError,
  type Model,
  type Runtime,
  scriptedModel,
} from "@evabus/runtime"
import { setTimeout as sleep } from "node:timers/promises"

export const range = (length: number): Array<number> => Array.from({ length }, (_, index) => index)

const until = async (isMet: () => Promise<boolean>): Promise<void> => {
  while (!(await isMet())) await sleep(20)
}

const usage = { input: 1284, output: 62 }

const script = scriptedModel(
  ({ lastText, toolResults: [result] }) => {
    if (lastText.startsWith("{") && !result)
      return { toolCalls: [{ name: "refund", input: JSON.parse(lastText) }], usage }
    if (result?.name === "orders")
      return { toolCalls: [{ name: "refund", input: { order: "A-1042", cents: 4900 } }], usage }
    if (result?.isError) return { text: "The refund was not approved.", usage }
    if (result?.name === "refund")
      return { text: "I have refunded $49.00. It will reach your card in three days.", usage }
    if (result) return { text: `Noted: ${result.text}`, usage }
    if (lastText.includes("refund")) {
      const toolCalls = [{ name: "orders", input: { message: "Look up order A-1042." } }]
      return { text: "I am sorry about that. Let me look at the order first.", toolCalls, usage }
    }
    if (lastText.startsWith("Repeat: ")) return { text: lastText.slice("Repeat: ".length), usage }
    if (!lastText.includes("replace")) return { text: `You said: ${lastText}`, usage }
    const input = { question: "Which carrier should take the replacement?", options: ["Express", "Standard"] }
    return { toolCalls: [{ name: "ask_question", input }], usage }
  },
  { prices: { input: 30, output: 150 } },
)

const busy = new EvaError({ kind: "unavailable", message: "The model is overloaded." })
const overloaded = new Set<string>()

/** Asked to take its time, it begins a reply and never ends it. Asked to fail once, it does. */
const model: Model = {
  ...script,
  generate(request, call) {
    const last = JSON.stringify(request.messages.at(-1))
    if (last.includes("Fail once") && !overloaded.has(last)) return (overloaded.add(last), Promise.reject(busy))
    if (!last.includes("Take your time")) return script.generate(request, call)
    call.onDelta("text", "Let me think")
    return new Promise((_, reject) => call.signal.addEventListener("abort", () => reject(call.signal.reason)))
  },
}

export interface World {
  /** While true, the mailer gives up on every event. */
  mailIsDown: boolean
  /** The mailer waits for this. */
  mailing?: () => Promise<void>
  refunds: number
  /** The steps that returns have undone. */
  undone?: number
  /** The name of the billing actor, where a deploy has changed it. */
  billing?: string
}

/** A small shop with something for every view of the console. */
export const openShop = (data: string, world: World): Promise<Runtime> =>
  createRuntime({
    data,
    token: "operators-own-token",
    logLevel: "none",
    // Half a day away, so that it never runs during a test.
    schedules: {
      nightly: defineSchedule({ cron: `0 ${(new Date().getUTCHours() + 12) % 24} * * *`, topic: "/books/close" }),
    },
    budgets: [{ usd: 2, per: "1 day", by: "tenant" }],
    workflows: {
      returns: defineWorkflow({
        on: "/returns/opened",
        emits: [],
        async run(_, ctx) {
          await ctx.step("print label", () => ({ label: "DHL-7731" }), {
            undo: () => void (world.undone = (world.undone ?? 0) + 1),
          })
          await ctx.map("price items", [1200, 3700], (cents) => cents)
          await ctx.waitFor("parcel", "/returns/arrived", { timeout: "35 hours" })
          return { refunded: 4900 }
        },
      }),
    },
    actors: {
      [world.billing ?? "billing"]: defineActor({
        on: ["/orders/placed", "/books/close"],
        emits: "/orders/paid",
        state: { orders: 0 },
        handle(event, ctx) {
          ctx.state.orders++
          ctx.emit("/orders/paid", event.payload)
        },
      }),
      shipping: defineActor({
        on: "/orders/paid",
        emits: "/orders/shipped",
        handle(event, ctx) {
          ctx.emit("/orders/shipped", event.payload)
          ctx.timer.set("ask-for-review", "3 days")
        },
        onTimer() {},
      }),
      stock: defineActor({
        on: "/stock/counted",
        emits: [],
        retry: { attempts: 5, delay: "1 hour", maxDelay: "1 hour" },
        handle() {
          throw new Error("The warehouse does not answer.")
        },
      }),
      mailer: defineActor({
        on: ["/orders/paid", "/tickets/answered"],
        emits: [],
        retry: { attempts: 1 },
        async handle({ key }) {
          await world.mailing?.()
          if (key?.startsWith("nobody")) throw new Error(`There is no mailbox for ${key}.`)
          if (world.mailIsDown)
            throw new EvaError({ kind: "permission_denied", message: "The mail server refused the key." })
        },
      }),
    },
    agents: {
      support: defineAgent({
        model,
        instructions: "Help the shop's customers.",
        on: "/tickets/opened",
        reply: "/tickets/answered",
        subagents: {
          orders: defineAgent({
            description: "Looks up orders.",
            instructions: "Be brief.",
            model: scriptedModel([{ text: "Paid, $49.00.", usage }], { prices: { input: 10, output: 50 } }),
          }),
        },
        tools: {
          refund: defineTool({
            description: "Refund an order.",
            inputSchema: { type: "object" },
            approval: always(),
            execute: () => ({ refunds: ++world.refunds }),
          }),
        },
      }),
    },
  })

const REPLY = `## Your order

It has **two** items:

| Item | Price |
| --- | --- |
| Tea & biscuits | $12 |
| Kettle | $37 |

Track it with \`track A-1042\`, or see [the carrier](https://example.com/track).

\`\`\`json
{ "parcel": "DHL-7731" }
\`\`\`

שלום, ההזמנה בדרך!`

/** A day's business, with some trouble. Gives the address of each page that then has something to show. */
export const fillShop = async (eva: Runtime, world: World): Promise<Record<string, string>> => {
  const ada = { key: "ada@example.com", tenant: "acme" }
  const order = (number: number, whose: { key: string; tenant?: string }) => ({
    ...whose,
    topic: "/orders/placed",
    payload: { order: `A-${1000 + number}`, cents: 4900, items: ["tea", "kettle"] },
  })
  await eva.publish(range(40).map((n) => order(n, { key: `customer-${n % 12}`, ...(n % 2 && { tenant: "globex" }) })))
  await until(
    async () => (await eva.inspect.activity()).subscriptions.find(({ name }) => name === "mailer")!.attempts === 40,
  )
  world.mailIsDown = true
  const { seq } = await eva.publish(order(42, ada))
  await eva.publish(["customer-2", "customer-4", "nobody-1"].map((key, n) => order(50 + n, { key })))
  await until(async () => (await eva.deadLetters()).items.length === 4)
  world.mailIsDown = false
  const run = await eva.publish({ ...ada, topic: "/returns/opened", payload: { order: "A-1042" } })
  await eva.publish([
    { ...ada, topic: "/stock/counted" },
    { ...ada, topic: "/tickets/opened", payload: "My kettle leaks, and I want a refund." },
    { key: "customer-2", topic: "/returns/opened" },
    { key: "customer-2", topic: "/returns/arrived" },
  ])
  await (await eva.sessions.create({ tenant: "globex" })).send("Please replace it")
  const session = await eva.sessions.create()
  await session.send(`Repeat: ${REPLY}`)
  await session.send("I want a refund")
  await until(async () => (await eva.approvals.list()).items.length === 3)
  await until(async () => (await eva.runs.get(`returns:${run.seq}`)).waitingFor.some(({ name }) => name === "parcel"))
  await until(async () => (await eva.status()).subscriptions.find(({ name }) => name === "stock")!.blockedKeys === 1)
  return {
    overview: "#/overview",
    find: "#/find",
    key: `#/find?${new URLSearchParams(ada).toString()}`,
    tenant: "#/find?tenant=acme",
    events: "#/events",
    trace: `#/trace?id=%23${seq}`,
    sessions: "#/sessions",
    session: `#/sessions?id=${session.id}`,
    inbox: "#/inbox",
    letters: "#/dead-letters",
    letter: `#/dead-letters?id=${(await eva.deadLetters()).items[0]!.id}`,
    actors: "#/actors",
    actor: "#/actors?name=billing",
    blocked: "#/actors?name=stock",
    timers: "#/timers",
    runs: "#/runs",
    run: `#/runs?id=returns:${run.seq}`,
    cost: "#/cost",
  }
}
