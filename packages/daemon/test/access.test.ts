import { operatorToken } from "@evabus/daemon"
import * as Effect from "effect/Effect"
import { readFileSync, statSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { expect, test } from "vitest"
import { folder, json, rawGet, serve } from "./harness.ts"

test("a foreign Origin or text/plain is refused, served or mounted", async () => {
  const { eva, url } = await serve()
  for (const send of [(request: Request) => fetch(request), (request: Request) => eva.fetch(request)]) {
    const status = async (headers: Record<string, string>): Promise<number> => {
      const init = { method: "POST", headers: { ...json, ...headers }, body: `{"topic":"/a"}` }
      return (await send(new Request(`${url}/v1/events`, init))).status
    }
    expect(await status({ origin: "https://other.example" })).toBe(403)
    expect(await status({ origin: "http://127.0.0.1:1" })).toBe(403)
    expect(await status({ origin: "null" })).toBe(403)
    expect(await status({ "content-type": "text/plain" })).toBe(400)
    expect(await status({ origin: url })).toBe(202)
  }
  expect((await eva.status()).head).toBe(2)
})

test("a foreign Host is refused, unless it is allowed or the API is mounted in another server", async () => {
  const { eva, url } = await serve()
  expect((await rawGet(`${url}/v1/status`, { host: "other.example" })).statusCode).toBe(403)
  expect((await rawGet(`${url}/v1/health`, { host: "localhost.other.example:80" })).statusCode).toBe(403)
  expect((await rawGet(`${url}/v1/status`, { host: "LOCALHOST:8080" })).statusCode).toBe(200)
  const named = await eva.listen({ port: 0, allowedHosts: ["Eva.example"] })
  expect((await rawGet(`${named.url}/v1/status`, { host: "eva.example:443" })).statusCode).toBe(200)
  expect((await eva.fetch(new Request("https://app.example/v1/status", { headers: json }))).status).toBe(200)
})

test("the token is made once, for its owner alone, and a configured one wins", () => {
  const data = folder()
  const file = join(data, "token")
  const made = Effect.runSync(operatorToken(data))
  expect(made).toMatch(/^eva_[\w-]{43}$/u)
  expect(statSync(file).mode & 0o777).toBe(0o600)
  expect(Effect.runSync(operatorToken(data, ""))).toBe(made)
  expect(Effect.runSync(operatorToken(data, "mine"))).toBe("mine")
  expect(readFileSync(file, "utf8").trim()).toBe(made)

  writeFileSync(file, "\uFEFFedited\r\n")
  expect(Effect.runSync(operatorToken(data))).toBe("edited")
  expect(Effect.runSync(Effect.flip(operatorToken(data, "two words"))).message).toContain("no spaces")
})

test("a port that is taken is named", async () => {
  const [first, second] = [await serve(), await serve()]
  const port = Number(new URL(first.url).port)
  await expect(second.eva.listen({ port })).rejects.toThrow(`Port ${port} on 127.0.0.1 is already in use`)
})
