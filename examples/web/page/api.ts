import { createClient } from "evabus/client"
import { EVA_PATH } from "../shared.ts"

/** It has no token, so the browser's cookie says who is calling. */
export const client = createClient({ url: EVA_PATH })

/** Calls one of the app's own routes. With a body it is a POST. */
export const call = async <Answer>(path: string, body?: object): Promise<Answer> => {
  const post = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) }
  const response = await fetch(`/api/${path}`, body && post)
  if (!response.ok) throw new Error(await response.text())
  return response.json()
}

export const dollars = (cents: number): string => `$${(cents / 100).toFixed(2)}`
