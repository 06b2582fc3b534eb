import { createClient } from "@evabus/client"
import {
  type Authenticator,
  createRuntime,
  defineActor,
  defineAgent,
  defineChannel,
  jwt,
  POST,
  type Principal,
  scriptedModel,
  standardWebhooks,
} from "@evabus/runtime"
import { createTestRuntime } from "@evabus/testing"
import { SignJWT } from "jose"
import { Webhook } from "standardwebhooks"
import { expect, onTestFinished, test, vi } from "vitest"
import { bodyOf, folder, issuer, serve } from "./harness.ts"

const support = defineAgent({ model: scriptedModel(() => "Hello.") })
const byCookie: Authenticator = (request) => {
  const id = /user=(\w+)/u.exec(request.headers.get("cookie") ?? "")?.[1]
  return id === undefined ? undefined : { id }
}
const refused = { kind: "permission_denied" }

const start: typeof createTestRuntime = async (options) => {
  const eva = await createTestRuntime(options)
  onTestFinished(() => eva.close())
  return eva
}

test("an owner continues, forks, ends and deletes their session without its token, and nobody else can", async () => {
  const eva = await start({ agents: { support } })
  const ann = { id: "ann", tenant: "acme" }
  const { id, continuationToken } = await eva.as(ann).sessions.create()

  for (const other of [{ id: "bob", tenant: "acme" }, { id: "ann", tenant: "globex" }, { id: "ann" }]) {
    const theirs = eva.as(other).sessions.open(id, continuationToken)
    for (const call of [theirs.post("Hi"), theirs.fork(), theirs.end(), theirs.delete(), theirs.summary()])
      await expect(call).rejects.toMatchObject(refused)
  }
  await expect(eva.as(ann).sessions.open(id, "wrong").post("Hi")).rejects.toMatchObject(refused)

  const session = eva.as(ann).sessions.open(id)
  expect(await session.send("A secret")).toMatchObject({ text: "Hello." })
  const fork = await session.fork()
  await session.end()
  await session.delete()
  expect((await eva.as(ann).sessions.list()).items).toMatchObject([
    { sessionId: fork.id, owner: "ann", tenant: "acme" },
  ])
  expect((await eva.published()).filter(({ key }) => key === id)).toEqual([])
})

test("an anonymous caller still needs the token to go on with a session or delete it", async () => {
  const eva = await start({ agents: { support } })
  const guest = eva.as({ id: "anonymous" })
  const session = await guest.sessions.create()
  await expect(guest.sessions.open(session.id).post("Hi")).rejects.toMatchObject(refused)
  await expect(guest.sessions.open(session.id).delete()).rejects.toMatchObject(refused)
  await session.delete()
  expect((await eva.sessions.list()).items).toEqual([])
})

test("eva.as has a user's rights on the bus: none, or those of its scope, within its tenant", async () => {
  const eva = await start({
    agents: {
      support,
      staff: defineAgent({ model: "scripted/echo", access: ({ roles }) => roles?.includes("staff") }),
    },
    actors: { echo: defineActor({ on: "/shop/echo", handle: ({ payload }) => payload }) },
  })
  const ann = eva.as({ id: "ann", tenant: "acme" })
  for (const call of [ann.publish({ topic: "/shop/a" }), ann.status(), ann.sessions.create({ agent: "staff" })])
    await expect(call).rejects.toMatchObject(refused)
  await eva.as({ id: "sam", roles: ["staff"] }).sessions.create({ agent: "staff" })

  const scoped = eva.as({ id: "ann", tenant: "acme" }, { scope: { publish: ["/shop/*"], names: ["echo"] } })
  await scoped.publish({ topic: "/shop/a" })
  expect(await eva.published("/shop/a")).toMatchObject([{ source: "user:ann", tenant: "acme" }])
  expect(await scoped.invoke({ target: { agent: "echo" }, input: 7 })).toMatchObject({ output: 7 })
  await expect(scoped.publish({ topic: "/bank/a" })).rejects.toMatchObject(refused)
  await expect(scoped.publish({ topic: "/shop/a", tenant: "globex" })).rejects.toMatchObject(refused)

  await eva.restart()
  expect(await ann.sessions.list()).toEqual({ items: [] })
})

test("eva.as refuses the runtime's own IDs, and its fetch ignores a request's credentials", async () => {
  const eva = await start({ agents: { support } })
  expect(() => eva.as({ id: "operator" })).toThrow("belongs to the runtime")
  expect(() => eva.as(undefined as never)).toThrow("A principal is")
  const status = () => new Request("http://app/v1/status", { headers: { authorization: "Bearer test-token" } })
  expect((await eva.as({ id: "ann" }).fetch(status())).status).toBe(403)
  expect((await eva.fetch(status())).status).toBe(200)
  expect((await eva.fetch(new Request("http://app/v1/session"))).status).toBe(401)
})

test("a user's name and roles may be undefined, but not a tenant, which may be a claim that went missing", async () => {
  const ann = { id: "ann", name: undefined, roles: undefined }
  const eva = await start({ agents: { support }, auth: () => ann })
  await eva.as(ann).sessions.create()
  expect((await bodyOf(eva.fetch(new Request("http://app/v1/session")))).items).toMatchObject([{ owner: "ann" }])
  expect(() => eva.as({ id: "ann", tenant: undefined })).toThrow("tenant is undefined")
})

test("with a basePath, every route is under it and none is outside it", async () => {
  const hook = defineChannel({ auth: byCookie, routes: [POST("/hook", (request) => Response.json(request.url))] })
  const { eva, url, get } = await serve({ basePath: "/api/eva/", agents: { support }, channels: { hook } })
  expect(url).toMatch(/:\d+\/api\/eva$/u)
  expect((await get("/v1/session?limit=1")).status).toBe(200)
  expect((await eva.as({ id: "ann" }).sessions.list()).items).toEqual([])
  const post = { method: "POST", headers: { cookie: "user=ann" } }
  expect(await bodyOf(fetch(`${url}/hook`, post))).toBe(`${url}/hook`)
  expect(await bodyOf(eva.fetch(new Request("http://app/api/eva/hook", post)))).toBe("http://app/api/eva/hook")
  for (const path of ["/v1/health", "/api/evaluate/v1/health"])
    expect((await bodyOf(eva.fetch(new Request(`http://app${path}`)))).error.message).toContain("/api/eva/v1/health")
  await expect(createRuntime({ data: folder(), basePath: "api" })).rejects.toThrow("basePath must be a path")
})

test("in a page, the client takes a path for its URL and sends cookies in place of a token", async () => {
  const eva = await start({ basePath: "/api", agents: { support }, auth: byCookie })
  vi.stubGlobal("location", new URL("https://app.example/orders/7"))
  onTestFinished(() => void vi.unstubAllGlobals())
  const client = createClient({
    url: "/api",
    fetch(request) {
      expect(request).toMatchObject({ url: "https://app.example/api/v1/session", credentials: "include" })
      expect(request.headers.has("authorization")).toBe(false)
      request.headers.set("cookie", "user=ann")
      return eva.fetch(request)
    },
  })
  await client.sessions.create()
  expect((await client.sessions.list()).items).toMatchObject([{ owner: "ann" }])
})

test.each([
  ["has signed out", undefined],
  ["has lost a role", { id: "ann" }],
])("a watch ends within a minute once its user %s, and not before", async (_, later) => {
  let user: Principal | undefined = { id: "ann", roles: ["staff"] }
  const counter = defineActor({ on: "/count", state: 0, handle: (_, ctx) => ++ctx.state, view: (count) => count })
  const eva = await start({ actors: { counter }, auth: () => user })
  const { body } = await eva.fetch(new Request("http://app/v1/watch?actor=counter"))
  let text = ""
  const lines = new WritableStream<string>({ write: (part) => void (text += part) })
  const ended = body!.pipeThrough(new TextDecoderStream()).pipeTo(lines)
  const comes = (line: string) => expect.poll(() => text, { timeout: 20_000 }).toContain(line)
  await comes(`"value":0`)
  await eva.advance("3 minutes")
  await eva.publish({ topic: "/count" })
  await comes(`"value":1`)
  user = later
  await eva.advance("1 minute")
  await comes("The sign-in has ended or changed.")
  await eva.until(ended)
})

test.each(["/v1/watch/?actor=counter", "/v1/session/:id/stream"])("a sign-out also ends %s", async (path) => {
  let user: Principal | undefined = { id: "ann" }
  const counter = defineActor({ on: "/count", state: 0, handle: () => {}, view: (count) => count })
  const eva = await start({ actors: { counter }, agents: { support }, auth: () => user })
  const { id } = await eva.as(user).sessions.create()
  const response = await eva.fetch(new Request(`http://app${path.replace(":id", id)}`))
  const ended = response.text()
  user = undefined
  expect(await eva.until(ended)).toContain(`"The sign-in has ended or changed.","retryable":true`)
})

test("a page's watch through eva.as passes the app's own sign-in again each minute, and does not notice", async () => {
  let user: Principal | undefined = { id: "ann" }
  let requests = 0
  const counter = defineActor({ on: "/count", state: 0, handle: (_, ctx) => ++ctx.state, view: (count) => count })
  const eva = await start({ actors: { counter } })
  const client = createClient({
    url: "http://app",
    fetch: (request) => (requests++, user ? eva.as(user).fetch(request) : eva.fetch(request)),
  })
  onTestFinished(() => client.close())
  const statuses: Array<string> = []
  client.connection.subscribe(({ status }) => statuses.push(status))
  const [page, own] = [client, eva.as(user)].map((each) => each.watch("counter")[Symbol.asyncIterator]())
  expect(await Promise.all([page!.next(), own!.next()])).toMatchObject([{ value: 0 }, { value: 0 }])

  await eva.advance("1 minute")
  await eva.publish({ topic: "/count" })
  expect([await page!.next(), requests, statuses]).toMatchObject([{ value: 1 }, 2, ["connecting", "open"]])

  user = undefined
  await eva.advance("1 minute")
  await expect(page!.next()).rejects.toMatchObject({ kind: "unauthenticated" })
  expect(await own!.next()).toMatchObject({ value: 1 })
  await own!.return!()
})

test.each([
  [202, { origin: "https://app.example" }],
  [202, { origin: "https://public.example", "sec-fetch-site": "same-origin" }],
  [202, { origin: "https://shop.example", "sec-fetch-site": "cross-site" }],
  [403, { origin: "https://other.example" }],
  [403, { origin: "https://blog.app.example", "sec-fetch-site": "same-site" }],
  [403, { origin: "http://app.example", "sec-fetch-site": "cross-site" }],
  [403, { origin: "null" }],
  [403, { "sec-fetch-site": "cross-site" }],
])("a form's POST with a user's cookie gets %i from %j", async (status, headers) => {
  const eva = await start({ agents: { support }, auth: byCookie, cors: { origins: ["https://shop.example"] } })
  const init = { method: "POST", headers: { cookie: "user=ann", ...headers } }
  expect((await eva.fetch(new Request("https://app.example/v1/session", init))).status).toBe(status)
  expect((await eva.sessions.list()).items).toHaveLength(status === 202 ? 1 : 0)
})

test("an origin that cors names passes its preflight and can read refusals, and no other can", async () => {
  const eva = await start({ agents: { support }, auth: byCookie, cors: { origins: ["https://shop.example"] } })
  const from = async (origin: string, method: string, headers = {}) => {
    const request = new Request("https://app.example/v1/session", { method, headers: { origin, ...headers } })
    const response = await eva.fetch(request)
    return { status: response.status, ...Object.fromEntries(response.headers) }
  }
  const preflight = { "access-control-request-method": "POST", "access-control-request-headers": "content-type" }
  const open = { "access-control-allow-origin": "https://shop.example", "access-control-allow-credentials": "true" }
  expect(await from("https://shop.example", "OPTIONS", preflight)).toMatchObject({
    status: 204,
    ...open,
    "access-control-allow-headers": "content-type",
  })
  expect(await from("https://shop.example", "GET")).toMatchObject({
    status: 401,
    ...open,
    "access-control-expose-headers": expect.stringContaining("www-authenticate"),
  })
  expect(await from("https://other.example", "OPTIONS", preflight)).not.toHaveProperty("access-control-allow-origin")
  for (const cors of [{ origins: "*" }, { origins: ["https://shop.example/"] }, ["https://shop.example"]])
    await expect(createTestRuntime({ cors: cors as never })).rejects.toThrow("cors must be like { origins:")
})

test("in a test runtime, a signature and a JWT age on the virtual clock", async () => {
  const secret = btoa("a secret of the tests")
  const hook = defineChannel({ auth: standardWebhooks({ secret }), routes: [POST("/hook", () => {})] })
  const eva = await start({ agents: { support }, channels: { hook }, auth: jwt(issuer) })
  const seconds = Math.floor(eva.now() / 1000)
  const signature = new Webhook(secret).sign("m1", new Date(eva.now()), "{}")
  const signed = {
    "webhook-id": "m1",
    "webhook-timestamp": String(seconds),
    "webhook-signature": `v1,old ${signature}`,
  }
  const token = await new SignJWT({
    iss: issuer.issuer,
    aud: issuer.audience,
    sub: "jo",
    nbf: seconds,
    exp: seconds + 300,
  })
    .setProtectedHeader({ alg: "HS256" })
    .sign(Buffer.from(issuer.secret))
  const statuses = async (body = "{}") => [
    (await eva.fetch(new Request("http://app/hook", { method: "POST", headers: signed, body }))).status,
    (await eva.fetch(new Request("http://app/v1/session", { headers: { authorization: `Bearer ${token}` } }))).status,
  ]
  expect(await statuses()).toEqual([202, 200])
  expect(await statuses("[]")).toEqual([401, 200])
  await eva.advance("301 seconds")
  expect(await statuses()).toEqual([401, 401])
})
