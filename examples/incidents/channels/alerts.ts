import { defineChannel, POST, standardWebhooks } from "evabus"
import { Alert, Health } from "../lib/topics.ts"

const routes = Object.entries({ "/alerts/fired": Alert, "/alerts/healthy": Health }).map(([topic, schema]) =>
  POST(topic, async (request, { publish }) => {
    const { data: payload, error } = schema.safeParse(await request.json())
    if (!payload) return new Response(error.message, { status: 400 })
    // The ID is signed, so neither a redelivery nor a replay is stored twice.
    await publish({ topic, payload, key: payload.service, id: request.headers.get("webhook-id")! })
    return undefined
  }),
)

// The secret that signs a request says whose it is, and all that follows from it is in that tenant.
const auth = ["acme", "globex"].map((tenant) =>
  standardWebhooks({
    secret: process.env[`ALERT_SECRET_${tenant.toUpperCase()}`],
    principal: { id: "monitor", tenant },
  }),
)

export default defineChannel({ auth, routes })
