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

const usage = { input: 1284, output: 62 }

const script = scriptedModel(({ lastText, toolResults: [result] }) => {
  if (lastText.startsWith("{")) return { toolCalls: [{ name: "refund", input: JSON.parse(lastText) }], usage }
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
  if (!lastText.includes("replace")) return { text: `You said: ${lastText}`, usage }
  const input = { question: "Which carrier should take the replacement?", options: ["Express", "Standard"] }
  return { toolCalls: [{ name: "ask_question", input }], usage }
})

/** Asked to take its time, it begins a reply and never ends it. */
const model: Model = {
  ...script,
  generate(request, call) {
    if (!JSON.stringify(request.messages.at(-1)).includes("Take your time")) return script.generate(request, call)
    call.onDelta("text", "Let me think")
    return new Promise((_, reject) => call.signal.addEventListener("abort", () => reject(call.signal.reason)))
  },
}

export interface World {
  /** While true, the mailer gives up on every event. */
  mailIsDown: boolean
  refunds: number
  /** The name of the billing actor, where a deploy has changed it. */
  billing?: string
}

/** A small shop with something for every view of the console. */
export const openShop = (data: string, world: World): Promise<Runtime> =>
  createRuntime({
    data,
    token: "operators-own-token",
    logLevel: "none",
    schedules: { nightly: defineSchedule({ cron: "0 2 * * *", topic: "/books/close" }) },
    workflows: {
      returns: defineWorkflow({ on: "/returns/opened", run: (_, ctx) => ctx.waitFor("parcel", "/returns/arrived") }),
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
      mailer: defineActor({
        on: ["/orders/paid", "/tickets/answered"],
        emits: [],
        handle() {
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
            model: scriptedModel([{ text: "Paid, $49.00.", usage }]),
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
