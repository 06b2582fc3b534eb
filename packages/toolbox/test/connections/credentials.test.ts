import { createRuntime, defineAgent, defineMcpConnection, defineOpenApiConnection, defineTool } from "@evabus/runtime"
import type { OpenApiConnectionOptions, Session } from "@evabus/runtime"
import { readdirSync, readFileSync } from "node:fs"
import { join } from "node:path"
import { OAuth2Server } from "oauth2-mock-server"
import { expect, onTestFinished, test } from "vitest"
import { asking, beginAs, eventsOf, folder, json, resultsOf, serve, startAgent, until } from "./harness.ts"

const spec = { openapi: "3.1.0", paths: { "/me": { get: { operationId: "me" } } } }

/** An API that repeats its caller's credentials, beside a provider that signs anyone in. */
const setUp = async () => {
  const provider = new OAuth2Server()
  await provider.issuer.keys.generate("ES256")
  await provider.start(0, "127.0.0.1")
  onTestFinished(() => provider.stop())
  const issuer = (provider.issuer.url = `http://127.0.0.1:${provider.address().port}`)
  const grants: Array<string> = []
  provider.service.on("beforeResponse", (_, { body }) => grants.push(body.grant_type))

  const tokens: Array<string> = []
  const revoked = new Set<string>()
  const { url } = await serve(({ headers }, _, response) => {
    const token = headers.authorization?.replace("Bearer ", "")
    if (!token || revoked.has(token)) return json(response, {}, 401)
    tokens.push(token)
    return json(response, { token, key: headers["x-api-key"], self: `${url}/me` })
  })
  const agent = (options: Partial<OpenApiConnectionOptions>) => ({
    connections: { crm: defineOpenApiConnection({ description: "People", spec, baseUrl: url, ...options }) },
  })
  return { provider, issuer, url, grants, tokens, revoked, agent, oauth: { issuer, clientId: "app" } }
}

const linkIn = (session: Session): Promise<string> =>
  until(async () => {
    const link = (await session.state()).turn?.calls[0]?.authorization?.url
    if (!link) throw new Error("It is not parked.")
    return link
  })

const resultIn = (session: Session) =>
  until(async () => {
    const [result] = await resultsOf(session)
    if (!result) throw new Error("There is no result.")
    return result
  })

const hop = async (url: string): Promise<string> => (await fetch(url, { redirect: "manual" })).headers.get("location")!

test("a sign-in parks the turn, outlives a restart, and leaves no token or address in the store", async () => {
  const { agent, oauth, tokens, issuer, url } = await setUp()
  const first = await startAgent(agent({ oauth }))
  const { url: home } = await first.eva.listen({ port: 0 })
  expect((await first.session.send(asking("crm__me"))).stopReason).toBe("parked")
  const link = await linkIn(first.session)
  expect(link.startsWith(`${home}/v1/connections/`)).toBe(true)
  const callback = await hop(await hop(link))
  await first.eva.close()

  const { eva, data, seen } = await startAgent(agent({ oauth }), first.data)
  const visit = async (address: string): Promise<number> => (await eva.fetch(new Request(address))).status
  const session = eva.sessions.open(first.session.id)
  expect(await visit(callback.replace(/(state=[\w-]+\.)/u, "$1x"))).toBe(404)
  expect(await visit(callback)).toBe(200)
  expect(await resultIn(session)).toMatchObject({ output: { body: { token: "[hidden]", self: "[hidden]/me" } } })
  expect([await visit(callback), await visit(link)]).toEqual([404, 404])
  expect((await eventsOf(session)).map(({ type }) => type)).toContain("authorization.completed")
  await eva.close()

  const files = readdirSync(data, { withFileTypes: true }).filter((each) => each.isFile())
  const stored = files.map(({ name }) => readFileSync(join(data, name), "latin1")).join("") + seen.requests
  expect(tokens).toHaveLength(1)
  for (const secret of [tokens[0]!, issuer, url]) expect(stored.includes(secret)).toBe(false)
})

test("each user signs in once, and never borrows another's token", async () => {
  const { agent, oauth, tokens, provider } = await setUp()
  const { eva } = await startAgent(agent({ oauth }))
  await eva.listen({ port: 0 })
  const [one, two, other] = [
    await beginAs(eva, "u1", asking("crm__me")),
    await beginAs(eva, "u1", asking("crm__me")),
    await beginAs(eva, "u2", asking("crm__me")),
  ]
  const [link, , otherLink] = [await linkIn(one), await linkIn(two), await linkIn(other)]
  await fetch(link)
  expect([await resultIn(one), await resultIn(two)]).toMatchObject([{ status: "ok" }, { status: "ok" }])
  expect(await resultsOf(other)).toEqual([])

  provider.service.once("beforeAuthorizeRedirect", ({ url }) => {
    url.searchParams.delete("code")
    url.searchParams.set("error", "access_denied")
  })
  expect((await fetch(otherLink)).status).toBe(403)
  expect(await resultIn(other)).toMatchObject({ status: "denied", text: expect.stringContaining("access_denied") })
  expect(tokens).toHaveLength(2)
})

test("a user signs in once in each tenant, and deleting a tenant takes its grants and links and no other's", async () => {
  const { agent, oauth, tokens, provider } = await setUp()
  let issued = 0
  provider.service.on("beforeResponse", ({ body }) => Object.assign(body, { access_token: `token-${++issued}` }))
  const { eva } = await startAgent(agent({ oauth }))
  await eva.listen({ port: 0 })
  const begin = (id: string, tenant?: string) => beginAs(eva, id, asking("crm__me"), tenant)
  for (const tenant of ["acme", "globex", undefined]) {
    const session = await begin("ann", tenant)
    await fetch(await linkIn(session))
    await resultIn(session)
  }
  await resultIn(await begin("ann", "acme"))
  const [unused, opened] = [await linkIn(await begin("bob", "acme")), await linkIn(await begin("cy", "acme"))]
  const callback = await hop(await hop(opened))

  await eva.tenants.delete("acme")
  expect([(await fetch(unused)).status, (await fetch(callback)).status]).toEqual([404, 404])
  await resultIn(await begin("ann", "globex"))
  const namesake = await begin("ann", "acme")
  await fetch(await linkIn(namesake))
  await resultIn(namesake)
  expect(tokens).toEqual([1, 2, 3, 1, 2, 4].map((serial) => `token-${serial}`))
})

test("a refused token is refreshed with no person, and a refused refresh asks for one", async () => {
  const { agent, issuer, tokens, revoked, grants, provider } = await setUp()
  const oauth = { authorizationUrl: `${issuer}/authorize`, tokenUrl: `${issuer}/token`, clientId: "app" }
  const { eva, session, call } = await startAgent(agent({ oauth }))
  await eva.listen({ port: 0 })
  await session.send(asking("crm__me"))
  await fetch(await linkIn(session))
  await resultIn(session)

  revoked.add(tokens[0]!)
  expect(await call("crm__me")).toMatchObject({ status: "ok" })
  expect(grants).toEqual(["authorization_code", "refresh_token"])

  revoked.add(tokens[1]!)
  provider.service.once("beforeResponse", (answer) =>
    Object.assign(answer, { statusCode: 400, body: { error: "invalid_grant" } }),
  )
  expect((await session.send(asking("crm__me"))).stopReason).toBe("parked")
})

test("a user cannot choose the account that the whole app uses", async () => {
  const { agent, oauth } = await setUp()
  const { eva } = await startAgent(agent({ oauth, per: "app" }))
  expect((await resultIn(await beginAs(eva, "u1", asking("crm__me")))).text).toContain("operator has not signed in")
})

test("a client's own token is fetched once and needs no person", async () => {
  const { agent, oauth, grants } = await setUp()
  const { call } = await startAgent(agent({ oauth: { ...oauth, grant: "client_credentials", clientSecret: "s" } }))
  expect([await call("crm__me"), await call("crm__me")]).toMatchObject([{ status: "ok" }, { status: "ok" }])
  expect(grants).toEqual(["client_credentials"])
})

test("a provider's answer over the size limit is refused", async () => {
  const { agent, tokens } = await setUp()
  const { url } = await serve((_, __, response) =>
    json(response, { access_token: "granted", token_type: "Bearer", padding: " ".repeat(2 ** 21) }),
  )
  const oauth = { tokenUrl: `${url}/token`, grant: "client_credentials", clientId: "app", clientSecret: "s" } as const
  const { call } = await startAgent(agent({ oauth }))
  expect((await call("crm__me")).text).toContain("larger than the limit of 1048576 bytes")
  expect(tokens).toEqual([])
})

test("getToken is asked for the turn's user, and neither it nor a header's key reaches the model", async () => {
  const { agent, tokens } = await setUp()
  const { eva } = await startAgent(
    agent({ headers: { "x-api-key": "a-long-api-key" }, getToken: ({ principal }) => `token-of-${principal?.id}` }),
  )
  for (const user of ["u1", "u2"]) {
    const { output } = await resultIn(await beginAs(eva, user, asking("crm__me")))
    expect(output).toMatchObject({ body: { token: "[hidden]", key: "[hidden]" } })
  }
  expect(tokens).toEqual(["token-of-u1", "token-of-u2"])
})

const files = { description: "Files", command: "node" }
const remote = { description: "Files", url: "http://127.0.0.1:1" }

test.each<[object, string]>([
  [{ connections: { a__b: defineMcpConnection(files) } }, "connection name"],
  [{ connections: { a: files } }, "not a connection"],
  [{ connections: { a: { ...defineMcpConnection(files), arg: [] } } }, 'Did you mean "args"'],
  [{ connections: { a: defineMcpConnection({ description: "Files" }) } }, "a command or a url"],
  [{ connections: { a: defineMcpConnection({ ...files, headers: {} }) } }, "headers does not go with"],
  [{ connections: { a: { ...defineMcpConnection(files), env: { KEY: undefined } } } }, "Is its variable set"],
  [{ connections: { a: defineMcpConnection({ ...remote, per: "user" }) } }, "needs getToken"],
  [{ connections: { a: defineMcpConnection({ ...remote, headers: { a: "x\ny" } }) } }, "HTTP does not allow"],
  [{ connections: { a: defineOpenApiConnection({ description: "API", spec: "nowhere.yaml" }) } }, "does not exist"],
  [
    {
      connections: { a: defineMcpConnection(files) },
      tools: { a__x: defineTool({ description: "Mine", execute: () => null }) },
    },
    "are its own",
  ],
])("a connection that is not well formed is refused at load (%#)", async (options, message) => {
  const agents = { helper: defineAgent({ model: "scripted/echo", ...options }) }
  await expect(createRuntime({ data: folder(), agents })).rejects.toThrow(message)
})

test("a refusal that names another issuer is not believed, and a token is asked for its resource", async () => {
  const { agent, oauth, provider } = await setUp()
  const { eva, session } = await startAgent(agent({ oauth: { ...oauth, resource: "https://crm.example/mcp" } }))
  await eva.listen({ port: 0 })
  await session.send(asking("crm__me"))
  const link = await linkIn(session)
  const callback = new URL(await hop(await hop(link)))
  callback.searchParams.delete("code")
  expect((await fetch(`${callback.href}&error=access_denied&iss=other`)).status).toBe(502)
  expect(await resultsOf(session)).toEqual([])

  const resources = [new URL(await hop(link)).searchParams.get("resource")]
  provider.service.once("beforeResponse", (_, { body }) => resources.push(Reflect.get(body, "resource")))
  await fetch(link)
  expect(await resultIn(session)).toMatchObject({ status: "ok" })
  expect(resources).toEqual(["https://crm.example/mcp", "https://crm.example/mcp"])
})

test.each([
  ["its server", undefined, "/mcp"],
  ["nothing, with resource: false", false, undefined],
] as const)("an MCP connection that names its provider asks for a token for %s", async (_, resource, path) => {
  const { oauth, provider, url } = await setUp()
  const asked: Array<unknown> = []
  provider.service.on("beforeResponse", (_response, { body }) => asked.push(Reflect.get(body, "resource")))
  const crm = defineMcpConnection({
    description: "People",
    url: `${url}/mcp?key=secret`,
    oauth: { ...oauth, grant: "client_credentials", clientSecret: "hush", resource },
  })
  await (await startAgent({ connections: { crm } })).offered()
  expect(asked).toEqual([path && url + path])
})

test("nobody is sent to a provider that a server named and that does not declare PKCE", async () => {
  const { url } = await serve(({ url: path = "" }, _, response): void => {
    if (path.includes("protected-resource")) return json(response, { resource: url, authorization_servers: [url] })
    if (!path.includes("authorization-server")) return json(response, {}, 401)
    const endpoints = { authorization_endpoint: `${url}/authorize`, token_endpoint: `${url}/token` }
    return json(response, { issuer: url, response_types_supported: ["code"], ...endpoints })
  })
  const crm = defineOpenApiConnection({ description: "People", spec, baseUrl: url, oauth: { clientId: "app" } })
  const { eva, session } = await startAgent({ connections: { crm } })
  await eva.listen({ port: 0 })
  await session.send(asking("crm__me"))
  expect(await (await fetch(await linkIn(session))).text()).toContain("does not say that it has PKCE")
})
