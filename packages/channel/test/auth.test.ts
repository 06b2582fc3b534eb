import {
  type Auth,
  basic,
  bearer,
  defineAgent,
  defineChannel,
  forwarded,
  githubSignature,
  jwt,
  none,
  oidc,
  POST,
  standardWebhooks,
} from "@evabus/runtime"
import { exportJWK, generateKeyPair, type JWTPayload, SignJWT } from "jose"
import { createHmac } from "node:crypto"
import { once } from "node:events"
import { createServer } from "node:http"
import type { AddressInfo } from "node:net"
import { expect, onTestFinished, test } from "vitest"
import { echo, folder, head, json, payloads, serve, token } from "./harness.ts"

type Headers = Record<string, string>
const asBearer = (text: string): Headers => ({ authorization: `Bearer ${text}` })
const asBasic = (text: string): Headers => ({ authorization: `Basic ${Buffer.from(text).toString("base64")}` })
const signed = (body: string, secret = "s"): Headers => ({
  "x-hub-signature-256": `sha256=${createHmac("sha256", secret).update(body).digest("hex")}`,
})
const seconds = (): number => Math.floor(Date.now() / 1000)

/** Gives who a request is let in as, or its challenge once it has checked that the refusal stored nothing. */
const door = async (auth: Auth): Promise<(headers: Headers, body?: string) => Promise<unknown>> => {
  const hook = defineChannel({
    auth,
    routes: [
      POST("/hook", async (request, { publish, principal }) => {
        await publish({ topic: "/in", payload: await request.text() })
        return Response.json(principal)
      }),
    ],
  })
  const { eva, post } = await serve({ channels: { hook } })
  return async (headers, body = "{}") => {
    const before = await head(eva)
    const response = await post("/hook", body, headers)
    if (response.ok) return response.json()
    expect([response.status, await head(eva)]).toEqual([401, before])
    return response.headers.get("www-authenticate")
  }
}

test("the list is tried in order, one that throws finds nobody, and a refusal offers every challenge", async () => {
  const knock = await door([
    () => Promise.reject(new Error("down")),
    bearer({ token: "t" }),
    bearer({ token: "second" }),
    basic({ username: "ada", password: "p:é" }),
    (request) => request.headers.has("x-user") && { id: request.headers.get("x-user")! },
  ])
  expect(await knock(asBearer("t"))).toEqual({ id: expect.stringMatching(/^bearer:/u) })
  expect(await knock(asBearer("second"))).not.toEqual(await knock(asBearer("t")))
  expect(await knock(asBasic("ada:p:é"))).toEqual({ id: "ada" })
  expect(await knock({ "x-user": "bo" })).toEqual({ id: "bo" })
  for (const headers of [{}, asBearer("u"), asBearer(token), asBasic("ada:p"), { "x-user": "operator" }])
    expect(await knock(headers)).toBe('Bearer, Basic realm="evabus", charset="UTF-8"')
})

test("a secret that is unset stops the start", () => {
  for (const make of [
    () => bearer({ token: undefined }),
    () => basic({ username: "a", password: "" }),
    () => githubSignature({ secret: undefined }),
    () => standardWebhooks({ secret: "" }),
    () => jwt({ issuer: "i", audience: "a", secret: undefined }),
  ])
    expect(make).toThrow("missing or empty")
  expect(() => standardWebhooks({ secret: "my secret!" })).toThrow("must be base64")
})

test("a wrong GitHub signature gets 401 and stores nothing", async () => {
  const knock = await door(githubSignature({ secret: "s" }))
  const body = '\uFEFF{ "a":  "é" }\r\n'
  expect(await knock(signed(body), body)).toEqual({ id: "github" })
  for (const headers of [{}, signed(body, "other"), signed("{}")])
    expect(await knock(headers, body)).toBe("X-Hub-Signature-256")
})

test("a wrong or stale Standard Webhooks signature gets 401 and stores nothing", async () => {
  const knock = await door(standardWebhooks({ secret: `whsec_${btoa("key")}` }))
  const sign = (body: string, time = seconds(), key = "key"): Headers => ({
    "webhook-id": "m1",
    "webhook-timestamp": String(time),
    "webhook-signature": `v1,old v1,${createHmac("sha256", key).update(`m1.${time}.${body}`).digest("base64")}`,
  })
  for (const body of ["{}", "a=b", "\uFEFF{}"]) expect(await knock(sign(body), body)).toEqual({ id: "webhook" })
  for (const headers of [
    {},
    sign("[]"),
    sign("{}", seconds(), "no"),
    sign("{}", seconds() - 400),
    sign("{}", seconds() + 400),
  ])
    expect(await knock(headers)).toBe("Webhook-Signature")
})

test("a principal is taken from a header only where the forwarder is trusted", async () => {
  const knock = await door(forwarded({ by: [bearer({ token: "proxy" }), none()] }))
  const ada = { id: "ada", roles: ["lead"] }
  expect(await knock({ ...asBearer("proxy"), "eva-principal": JSON.stringify(ada) })).toEqual(ada)
  expect(await knock({ ...asBearer("proxy"), "eva-principal": "bo" })).toEqual({ id: "bo" })
  for (const headers of [
    { "eva-principal": "ada" },
    asBearer("proxy"),
    { ...asBearer("proxy"), "eva-principal": "operator" },
  ])
    expect(await knock(headers)).toBe("Bearer")
})

const claims = (iss: string, more: JWTPayload = {}): JWTPayload => ({
  iss,
  aud: "eva",
  sub: "ada",
  exp: seconds() + 60,
  ...more,
})

test("a JWT needs the right secret, issuer and audience, and an expiry that has not passed", async () => {
  const knock = await door(
    jwt({ issuer: "me", audience: "eva", secret: "s", principal: ({ sub }) => ({ id: `me:${sub as string}` }) }),
  )
  const sign = async (more?: JWTPayload, secret = "s"): Promise<Headers> =>
    asBearer(await new SignJWT(claims("me", more)).setProtectedHeader({ alg: "HS256" }).sign(Buffer.from(secret)))
  expect(await knock(await sign())).toEqual({ id: "me:ada" })
  for (const more of [{ iss: "you" }, { aud: "other" }, { exp: seconds() - 60 }, { exp: undefined }])
    expect(await knock(await sign(more))).toBe("Bearer")
  expect(await knock(await sign({}, "wrong"))).toBe("Bearer")
})

test("OIDC finds an issuer's keys, and asks again after it was down", async () => {
  const [ours, theirs] = await Promise.all([generateKeyPair("ES256"), generateKeyPair("ES256")])
  const keys = [await exportJWK(ours.publicKey)]
  let isUp = false
  const server = createServer(({ url }, response) =>
    response.end(isUp ? JSON.stringify(url === "/keys" ? { keys } : { issuer, jwks_uri: `${issuer}/keys` }) : "down"),
  ).listen(0, "127.0.0.1")
  onTestFinished(() => void server.close())
  await once(server, "listening")
  const issuer = `http://127.0.0.1:${(server.address() as AddressInfo).port}`
  const sign = async ({ privateKey }: typeof ours): Promise<Headers> =>
    asBearer(await new SignJWT(claims(issuer)).setProtectedHeader({ alg: "ES256" }).sign(privateKey))

  for (const auth of [oidc({ issuer, audience: "eva" }), jwt({ issuer, audience: "eva", jwksUrl: `${issuer}/keys` })]) {
    const knock = await door(auth)
    isUp = false
    expect(await knock(await sign(ours))).toBe("Bearer")
    isUp = true
    expect(await knock(await sign(ours))).toEqual({ id: "ada" })
    expect(await knock(await sign(theirs))).toBe("Bearer")
  }
})

test.each(["/.well-known/openid-configuration", "/keys"])("OIDC refuses a %s over the size limit", async (path) => {
  const { publicKey, privateKey } = await generateKeyPair("ES256")
  const keys = [await exportJWK(publicKey)]
  let padding = " ".repeat(2 ** 21)
  const server = createServer(({ url }, response) =>
    response.end(JSON.stringify({ issuer, jwks_uri: `${issuer}/keys`, keys }) + (url === path ? padding : "")),
  ).listen(0, "127.0.0.1")
  onTestFinished(() => void server.close())
  await once(server, "listening")
  const issuer = `http://127.0.0.1:${(server.address() as AddressInfo).port}`
  const headers = asBearer(await new SignJWT(claims(issuer)).setProtectedHeader({ alg: "ES256" }).sign(privateKey))

  const knock = await door(oidc({ issuer, audience: "eva" }))
  expect(await knock(headers)).toBe("Bearer")
  padding = ""
  expect(await knock(headers)).toEqual({ id: "ada" })
})

test("auth gives the session API users, who own their sessions and reach nothing else", async () => {
  const { eva, url, post } = await serve({
    agents: { support: defineAgent({ model: echo }) },
    auth: [
      basic({ username: "ada", password: "p" }),
      bearer({ token: "b", principal: { id: "bo" } }),
      githubSignature({ secret: "s" }),
    ],
  })
  const refused = await post("/v1/session")
  expect([refused.status, refused.headers.get("www-authenticate")]).toEqual([
    401,
    'Basic realm="evabus", charset="UTF-8", Bearer, X-Hub-Signature-256',
  ])

  const { sessionId } = await json(await post("/v1/session", { message: "hi" }, asBasic("ada:p")))
  const watch = async (headers: Headers): Promise<number> =>
    (await fetch(`${url}/v1/session/${sessionId}/stream?follow=false`, { headers })).status
  expect(await Promise.all([asBasic("ada:p"), asBearer(token), asBearer("b"), {}].map(watch))).toEqual([
    200, 200, 403, 401,
  ])
  expect((await post("/v1/events", { topic: "/in" }, asBasic("ada:p"))).status).toBe(403)
  expect((await post("/v1/tokens", { principal: { id: "x" } }, asBearer("b"))).status).toBe(403)
  expect(await payloads(eva, "/in")).toEqual([])

  const body = '{"message":"signed"}'
  expect((await post("/v1/session", body, signed(body))).status).toBe(202)
  expect((await post("/v1/session", body, signed(""))).status).toBe(401)
})

test("a project's auth.ts guards its session API, and one that is not a list of authenticators stops the start", async () => {
  const files = { "agent/instructions.md": "Help.", "eva.yaml": "model: scripted/echo" }
  const source = 'import { bearer } from "evabus"\nexport default [bearer({ token: "t" })]'
  const { post } = await serve({ dir: folder({ ...files, "auth.ts": source }) })
  expect((await post("/v1/session", {}, asBearer("t"))).status).toBe(202)
  expect((await post("/v1/session", {}, asBearer("u"))).status).toBe(401)
  await expect(serve({ dir: folder({ ...files, "auth.ts": "export default []" }) })).rejects.toThrow(
    "auth.ts:1: auth is required",
  )
})
