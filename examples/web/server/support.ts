import { type Agent, always, defineAgent, defineTool, type Model } from "evabus"
import { z } from "zod"
import type { Shop } from "./shop.ts"

/** The model names an order, and never a customer: a tool acts for whoever sent the message. */
export const supportAgent = (shop: Shop, model: Model | string): Agent =>
  defineAgent({
    model,
    instructions: "You help the customers of a tea shop with their orders. Be brief, and write plain text.",
    defaultTools: false,
    approvals: { approvers: ["owner"] },
    tools: {
      list_orders: defineTool({
        description: "Lists the customer's orders, newest first.",
        idempotent: true,
        execute: (_, { principal }) => shop.list(principal.id),
      }),
      refund: defineTool({
        description: "Refunds one of the customer's orders, once they have confirmed it.",
        inputSchema: z.object({ order: z.string() }),
        approval: always(),
        idempotent: true,
        execute: ({ order }, { principal }) => shop.refund(principal.id, order),
      }),
    },
  })
