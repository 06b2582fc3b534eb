import { createHmac, randomUUID } from "node:crypto"

export const SECRET = btoa("not-a-secret")

/** A webhook as a monitoring system would sign it. */
export const signed = (url: string, payload: object, secret = SECRET): Request => {
  const [id, time, body] = [randomUUID(), `${Math.floor(Date.now() / 1000)}`, JSON.stringify(payload)]
  const signature = createHmac("sha256", Buffer.from(secret, "base64")).update(`${id}.${time}.${body}`).digest("base64")
  const headers = { "webhook-id": id, "webhook-timestamp": time, "webhook-signature": `v1,${signature}` }
  return new Request(url, { method: "POST", body, headers })
}
