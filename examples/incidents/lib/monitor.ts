import { createHmac, randomUUID } from "node:crypto"

const secretOf = (tenant: string): string => btoa(`not-a-secret-of-${tenant}`)

export const SECRETS = { ALERT_SECRET_ACME: secretOf("acme"), ALERT_SECRET_GLOBEX: secretOf("globex") }

/** A webhook as a customer's monitoring system would sign it. */
export const signed = (
  tenant: string,
  url: string,
  payload: object,
  id: string = randomUUID(),
  now = Date.now(),
): Request => {
  const [time, body] = [`${Math.floor(now / 1000)}`, JSON.stringify(payload)]
  const signature = createHmac("sha256", Buffer.from(secretOf(tenant), "base64"))
    .update(`${id}.${time}.${body}`)
    .digest("base64")
  const headers = { "webhook-id": id, "webhook-timestamp": time, "webhook-signature": `v1,${signature}` }
  return new Request(url, { method: "POST", body, headers })
}
