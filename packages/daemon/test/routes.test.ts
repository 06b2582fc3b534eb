import { layerSqlite } from "@evabus/adapter-sqlite"
import {
  always,
  basic,
  bearer,
  defineActor,
  defineAgent,
  defineChannel,
  defineMcpConnection,
  defineTool,
  jwt,
  none,
  POST,
  scriptedModel,
} from "@evabus/runtime"
import { layerQuiet, setUp, startRuntime } from "@evabus/runtime/ports"
import { Sessions } from "@evabus/session"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { expect, onTestFinished, test } from "vitest"
import { makeRouters } from "../src/App.ts"
import { asBearer, ask, bodyOf, type Credentials, folder, issuer, rpc, signJwt, token } from "./harness.ts"

const STRANGERS = ["nobody", "a wrong token", "a revoked token", "an expired JWT", "a console link"] as const
const USERS = ["basic", "bearer", "a JWT", "a user's token", "a tenant's user"] as const
const OPERATORS = ["the operator", "the console"] as const
const KNOWN = [...USERS, "a sensor's token", "a granted token", "a tenant's token", ...OPERATORS] as const
const ANYONE = [...STRANGERS, "anonymous", ...KNOWN, "the channel's secret"] as const
type Caller = (typeof ANYONE)[number]

const SIGNED_IN: ReadonlyArray<Caller> = ["anonymous", ...KNOWN]
const TALKERS = SIGNED_IN.filter((caller) => caller !== "a sensor's token")
const GRANTED: ReadonlyArray<Caller> = ["a granted token", "a tenant's token", ...OPERATORS]
/** For a route that names an event which has no tenant. */
const UNTENANTED = GRANTED.filter((caller) => caller !== "a tenant's token")
const SCOPED: ReadonlyArray<Caller> = ["a sensor's token", ...GRANTED]

interface Row {
  readonly admits: ReadonlyArray<Caller>
  /** What is sent in place of the route, where its parameters matter. */
  readonly send?: string
  readonly body?: object
  /** Sent again for someone else's session, which only the operator may reach. */
  readonly isOwned?: boolean
  /** Sent again with a tenant that is not the caller's, which only the operator may name. */
  readonly takesTenant?: boolean
}

const OPERATOR: Row = { admits: OPERATORS }
const OPEN: Row = { admits: ANYONE }
const owned = (body?: object): Row => ({ admits: TALKERS, body, isOwned: true })
const granted = (send?: string, body?: object): Row => ({ admits: GRANTED, send, body })

const chatting = (send: string, body?: object): Row => ({
  admits: TALKERS.filter((caller) => caller !== "anonymous"),
  send,
  body,
})

const tenanted = (row: Row): Row => ({ ...row, takesTenant: true })

/** Who gets past each route's checks. Anyone else gets 403 if the route knows who they are, and 401 if not. */
const ROUTES: Record<string, Row> = {
  "GET /v1/health": OPEN,
  "GET /v1/info": OPERATOR,
  "GET /v1/status": OPERATOR,
  "GET /v1/openapi.json": OPERATOR,
  "POST /v1/events": tenanted(granted(undefined, { topic: "/shop/a" })),
  "POST /v1/events/batch": { admits: SCOPED, body: [] },
  "GET /v1/events": tenanted(granted("GET /v1/events?follow=false")),
  "GET /v1/trace": tenanted({ admits: SCOPED, send: "GET /v1/trace?id=x" }),
  "POST /v1/invoke": tenanted(granted(undefined, { target: { agent: "echo" } })),
  "POST /v1/invoke/cancel": tenanted({ admits: SCOPED, body: { requestId: "x" } }),
  "GET /v1/state/:actor": tenanted({ admits: TALKERS, send: "GET /v1/state/shown" }),
  "GET /v1/watch": tenanted({ admits: TALKERS, send: "GET /v1/watch?actor=shown" }),
  "POST /v1/watch": { admits: SIGNED_IN, body: { subscriptions: [] } },
  "GET /v1/dead-letters": tenanted({ admits: SCOPED }),
  "POST /v1/dead-letters/:id/retry": { admits: UNTENANTED, send: "POST /v1/dead-letters/echo:1/retry" },
  "DELETE /v1/dead-letters/:id": { admits: UNTENANTED, send: "DELETE /v1/dead-letters/echo:1" },
  "GET /v1/dead-letters/groups": OPERATOR,
  "GET /v1/dead-letters/:id": OPERATOR,
  "GET /v1/dead-letters/:id/recording": OPERATOR,
  "POST /v1/bulk/count": OPERATOR,
  "POST /v1/bulk": OPERATOR,
  "GET /v1/bulk": OPERATOR,
  "GET /v1/bulk/:id": OPERATOR,
  "POST /v1/bulk/:id/stop": OPERATOR,
  "POST /v1/subscriptions/:name/pull": tenanted(granted("POST /v1/subscriptions/packer/pull", { waitMs: 0 })),
  "POST /v1/subscriptions/:name/ack": granted("POST /v1/subscriptions/packer/ack"),
  "POST /v1/subscriptions/:name/nack": granted("POST /v1/subscriptions/packer/nack"),
  "POST /v1/session": tenanted({ admits: TALKERS }),
  "GET /v1/session": tenanted({ admits: SIGNED_IN }),
  "GET /v1/approvals": tenanted({ admits: SIGNED_IN }),
  "GET /v1/session/:id": owned(),
  "GET /v1/session/:id/stream": { ...owned(), send: "GET /v1/session/:id/stream?follow=false" },
  "GET /v1/session/:id/files/:file": owned(),
  "GET /v1/session/:id/request": OPERATOR,
  "POST /v1/session/:id": owned({ message: "hi" }),
  "POST /v1/session/:id/turn": owned({ message: "hi" }),
  "POST /v1/session/:id/input": owned({ requestId: "req_1", decision: "deny" }),
  "POST /v1/session/:id/compact": owned({}),
  "POST /v1/session/:id/cancel": owned({}),
  "POST /v1/session/:id/end": owned({}),
  "POST /v1/session/:id/fork": owned({}),
  "DELETE /v1/session/:id": owned(),
  "POST /v1/chat/:agent": chatting("POST /v1/chat/support", {
    id: "c",
    messages: [{ id: "m", role: "user", parts: [{ type: "text", text: "hi" }] }],
  }),
  "GET /v1/chat/:agent/:chat": chatting("GET /v1/chat/support/c"),
  "GET /v1/chat/:agent/:chat/stream": chatting("GET /v1/chat/support/c/stream"),
  "POST /v1/chat/:agent/:chat/stop": chatting("POST /v1/chat/support/c/stop"),
  "POST /v1/tokens": OPERATOR,
  "GET /v1/tokens": OPERATOR,
  "DELETE /v1/tokens/:id": OPERATOR,
  "GET /v1/history": OPERATOR,
  "GET /v1/state/:actor/instances": OPERATOR,
  "GET /v1/timers": OPERATOR,
  "GET /v1/explain": OPERATOR,
  "GET /v1/key": OPERATOR,
  "GET /v1/activity": OPERATOR,
  "POST /v1/console/link": { admits: ["the operator"] },
  "POST /v1/console/sign-in": OPEN,
  "POST /v1/reload": OPERATOR,
  "GET /v1/usage": OPERATOR,
  "GET /v1/budgets": OPERATOR,
  "POST /v1/budgets/raise": OPERATOR,
  "GET /v1/schedules": OPERATOR,
  "POST /v1/schedules/:name/run": OPERATOR,
  "GET /v1/runs": OPERATOR,
  "GET /v1/runs/:id": OPERATOR,
  "POST /v1/runs/:id/cancel": OPERATOR,
  "GET /v1/metrics": OPERATOR,
  "GET /v1/memory": OPERATOR,
  "DELETE /v1/memory/:id": OPERATOR,
  "POST /v1/backups": OPERATOR,
  "GET /v1/hold": OPERATOR,
  "POST /v1/hold/release": OPERATOR,
  "POST /v1/import": OPERATOR,
  "POST /v1/subscriptions/:name/pause": OPERATOR,
  "POST /v1/subscriptions/:name/resume": OPERATOR,
  "DELETE /v1/subscriptions/:name": OPERATOR,
  "POST /v1/subscriptions/:name/rename": OPERATOR,
  "POST /v1/subscriptions/:name/replay": OPERATOR,
  "DELETE /v1/tenants/:tenant": OPERATOR,
  "POST /v1/compact": OPERATOR,
  "POST /v1/prune": OPERATOR,
  "POST /v1/sql": OPERATOR,
  "GET /v1/doctor": { ...OPERATOR, send: "GET /v1/doctor?deep=x" },
  "* /acp": { admits: SIGNED_IN, send: "POST /acp", body: rpc("initialize", { protocolVersion: 1 }) },
  "* /mcp": { admits: SIGNED_IN, send: "POST /mcp", body: rpc("tools/list") },
  "POST /a2a/support": { admits: TALKERS, body: rpc("ListTasks") },
  "GET /a2a/support/.well-known/agent-card.json": OPEN,
  "GET /.well-known/agent-card.json": OPEN,
  "GET /": OPEN,
  "GET /console": OPEN,
  "GET /console/*": { ...OPEN, send: "GET /console/main.js" },
  "GET /v1/connections/sign-in/:ticket": OPEN,
  "GET /v1/connections/callback/:agent/:connection": OPEN,
  "POST /hook": { admits: ["the channel's secret"] },
  "OPTIONS /hook": OPEN,
}

const refusalOf = (caller: Caller, { admits }: Row): number => {
  if (admits.includes("the channel's secret")) return 401
  // Someone who has shown no credentials is known only to the routes that users may call.
  if (caller === "anonymous") return admits.includes("a JWT") ? 403 : 401
  return KNOWN.some((known) => known === caller) ? 403 : 401
}

const support = defineAgent({
  description: "Helps.",
  a2a: true,
  model: scriptedModel(() => "Hello."),
  approvals: { approvers: ["owner"] },
  tools: { refund: defineTool({ description: "Pay", approval: always(), execute: () => 1 }) },
  channels: {
    hook: defineChannel({ auth: bearer({ token: "hook" }), cors: { origins: "*" }, routes: [POST("/hook", () => {})] }),
  },
})

// No turn runs in it, so nothing connects.
const linked = defineAgent({
  access: "operator",
  model: "scripted/echo",
  connections: { crm: defineMcpConnection({ description: "CRM", url: "https://crm.invalid/mcp", oauth: {} }) },
})

const start = async () => {
  const setup = await setUp({
    data: folder(),
    token,
    agents: { support, linked },
    actors: {
      echo: defineActor({ on: "/shop/echo", handle: () => 1 }),
      shown: defineActor({ state: 0, view: (state) => state, handle() {} }),
    },
    workers: { packer: { on: "/shop/pack" } },
    mcp: { agents: ["support"] },
    auth: [
      basic({ username: "ada", password: "p" }),
      bearer({ token: "b" }),
      jwt(issuer),
      (request) => request.headers.has("x-guest") && none()(request),
    ],
  })
  const { runtime: eva, context } = await startRuntime(
    setup,
    Layer.provideMerge(layerSqlite(setup.data), layerQuiet("none")),
  )
  onTestFinished(() => eva.close())
  const { url } = await eva.listen({ port: 0 })
  await eva.publish({ topic: "/shop/first" })

  const mint = (id: string, scope?: object, tenant?: string) =>
    eva.tokens.create({ principal: { id, ...(tenant && { tenant }) }, scope })
  const link = async (): Promise<string> =>
    (await bodyOf(ask(url, "POST /v1/console/link", asBearer(token)))).path.split("code=")[1]
  const revoked = await mint("rex")
  await eva.tokens.revoke(revoked.id)
  const shop = { publish: ["/shop/**"], read: ["/shop/**"], names: ["support", "echo", "shown", "packer"] }
  const callers: Record<Caller, Credentials> = {
    nobody: {},
    "a wrong token": asBearer(`${token}x`),
    "a revoked token": asBearer(revoked.token),
    "an expired JWT": asBearer(await signJwt("jo", -60)),
    "a console link": asBearer(await link()),
    anonymous: { "x-guest": "1" },
    basic: { authorization: `Basic ${btoa("ada:p")}` },
    bearer: asBearer("b"),
    "a JWT": asBearer(await signJwt("jo", 3600)),
    "a user's token": asBearer((await mint("uma")).token),
    "a sensor's token": asBearer((await mint("sensor", { publish: ["/sensors/**"] })).token),
    "a granted token": asBearer((await mint("shop", shop)).token),
    "a tenant's user": asBearer((await mint("uma", undefined, "acme")).token),
    "a tenant's token": asBearer((await mint("shop", shop, "acme")).token),
    "the operator": asBearer(token),
    "the console": asBearer((await bodyOf(ask(url, "POST /v1/console/sign-in", {}, { code: await link() }))).token),
    "the channel's secret": asBearer("hook"),
  }
  // Another tenant's users, who have the IDs of these callers.
  const namesakes = await Promise.all(
    ["uma", "shop"].map(async (id) => asBearer((await mint(id, undefined, "globex")).token)),
  )
  return { url, callers, namesakes, context }
}

test("every route that the daemon serves has a row in the table", async () => {
  const { context } = await start()
  const made = makeRouters({ token }, Effect.never, { sessions: Context.get(context, Sessions) })
  const { open, sameOrigin } = await Effect.runPromiseWith(context)(made)
  expect(Object.keys(ROUTES).toSorted()).toEqual([...open, ...sameOrigin].flatMap(({ routes }) => routes).toSorted())
})

test.each(ANYONE)("every route admits or refuses %s as the table says", async (caller) => {
  const { url, callers, namesakes } = await start()
  const credentials = callers[caller]
  const create = (as: Credentials) => bodyOf(ask(url, "POST /v1/session", as, { agent: "support" }))
  const outcome = async (route: string, headers: Credentials, body?: object): Promise<unknown> => {
    const response = await ask(
      url,
      route,
      { ...credentials, ...headers },
      route.startsWith("POST") ? (body ?? {}) : undefined,
    )
    await (route.includes("/v1/watch") ? response.body?.cancel() : response.arrayBuffer())
    if (response.status === 401) return response.headers.has("www-authenticate") ? 401 : "401 with no challenge"
    return response.status === 403 || response.status === 500 ? response.status : "admitted"
  }

  const [seen, expected]: [Record<string, unknown>, Record<string, unknown>] = [{}, {}]
  for (const [route, row] of Object.entries(ROUTES)) {
    const { admits, send = route, body, isOwned, takesTenant } = row
    expected[route] = admits.includes(caller) ? "admitted" : refusalOf(caller, row)
    const onlyOperator = OPERATORS.some((each) => each === caller) ? "admitted" : refusalOf(caller, row)
    if (takesTenant) {
      const named = send.startsWith("GET") ? `${send}${send.includes("?") ? "&" : "?"}tenant=globex` : send
      seen[`${route}, for another tenant`] = await outcome(named, {}, { ...body, tenant: "globex" })
      expected[`${route}, for another tenant`] = onlyOperator
    }
    if (!isOwned) {
      seen[route] = await outcome(
        send.replaceAll(/\/:\w+/gu, "/x"),
        route === "GET /" ? { accept: "text/html" } : {},
        body,
      )
      continue
    }
    const others = [await create(callers.anonymous), await create(asBearer(await signJwt("someone", 3600)))]
    const { sessionId = others[0].sessionId, continuationToken = "" } = await create(credentials)
    const proof = { "eva-continuation-token": continuationToken }
    seen[route] = await outcome(send.replace(":id", sessionId), proof, { ...body, continuationToken })
    for (const [index, other] of others.entries()) {
      const label = `${route}, of ${index === 0 ? "an anonymous caller" : "another user"}`
      // A token that is given must be the right one, even from the operator.
      seen[label] = await outcome(send.replace(":id", other.sessionId), onlyOperator === "admitted" ? {} : proof, body)
      expected[label] = onlyOperator
    }
    for (const [index, namesake] of namesakes.entries()) {
      const { sessionId: theirs, continuationToken: theirToken } = await create(namesake)
      const label = `${route}, of another tenant's user ${index + 1}, with its token`
      const shown = { "eva-continuation-token": theirToken }
      seen[label] = await outcome(send.replace(":id", theirs), shown, { ...body, continuationToken: theirToken })
      expected[label] = onlyOperator
    }
  }
  for (const route of ["GET /acp", "DELETE /acp", "GET /mcp", "DELETE /mcp", "GET /nowhere"]) {
    seen[route] = await outcome(route, {})
    expected[route] = SIGNED_IN.includes(caller) ? "admitted" : 401
  }
  expect(seen).toEqual(expected)
})
