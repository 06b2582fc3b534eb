import { defineOpenApiConnection, never, type OpenApiConnectionOptions } from "@evabus/runtime"
import { writeFileSync } from "node:fs"
import type { IncomingHttpHeaders } from "node:http"
import { join } from "node:path"
import { expect, test } from "vitest"
import { asking, folder, type Handler, json, serve, startAgent } from "../../toolbox/test/connections/harness.ts"

const start = async (
  options: (url: string) => Pick<OpenApiConnectionOptions, "spec"> & Partial<OpenApiConnectionOptions>,
  answer: Handler = (_, __, response) => json(response, {}),
) => {
  const received: Array<{ line: string; headers: IncomingHttpHeaders; body: string }> = []
  const { url } = await serve((request, body, response) => {
    received.push({ line: `${request.method} ${request.url}`, headers: request.headers, body })
    return answer(request, body, response)
  })
  const api = defineOpenApiConnection({
    description: "An API",
    baseUrl: `${url}/v1`,
    approval: never(),
    ...options(url),
  })
  return { received, ...(await startAgent({ connections: { api } })) }
}

const document = (paths: object, schemas: object = {}) => ({ openapi: "3.0.3", paths, components: { schemas } })
const taking = (mediaType: string, schema: object) => ({ requestBody: { content: { [mediaType]: { schema } } } })

test("each parameter goes to its place in its style, and text stays text", async () => {
  const parameters = [
    { name: "id", in: "path", schema: { type: "string" } },
    { name: "id", in: "query", schema: { type: "array" } },
    { name: "csv", in: "query", explode: false, schema: { type: "array" } },
    { name: "where", in: "query", style: "deepObject", schema: { type: "object" } },
    { name: "X-Note", in: "header", schema: { type: "string" } },
    { name: "X-Tenant", in: "header", required: true, schema: { type: "string" } },
    { name: "theme", in: "cookie", schema: { type: "string" } },
  ]
  const spec = document({ "/pets/{id}": { get: { operationId: "pet", parameters } } })
  const { call, received } = await start(() => ({ spec, headers: { "x-tenant": "ours" } }))
  const input = {
    id: "../a?b#é",
    query_id: [1, "x&y"],
    csv: ["a", "b"],
    where: { k: "v" },
    "X-Note": "n",
    theme: "a;b",
  }
  expect(await call("api__pet", input)).toMatchObject({ output: { status: 200 } })
  expect(received).toMatchObject([
    {
      line: "GET /v1/pets/..%2Fa%3Fb%23%C3%A9?id=1&id=x%26y&csv=a,b&where%5Bk%5D=v",
      headers: { "x-note": "n", "x-tenant": "ours", cookie: "theme=a%3Bb" },
    },
  ])
  for (const bad of [{ id: ".." }, { id: "" }, { id: "a", "X-Note": "a\r\nb: c" }, { id: "a", "X-Tenant": "theirs" }])
    expect(await call("api__pet", bad)).toMatchObject({ status: "error" })
  expect(received).toHaveLength(1)
})

test("a body is checked against a schema that refers to itself, and sent in its media type", async () => {
  const node = { $ref: "#/components/schemas/Node" }
  const properties = { id: { readOnly: true }, name: { type: "string", nullable: true }, child: node }
  const spec = document(
    {
      "/json": { post: taking("application/json", node) },
      "/form": { post: taking("application/x-www-form-urlencoded", { type: "object" }) },
      "/file": { post: taking("multipart/form-data", { properties: { f: { type: "string", format: "binary" } } }) },
    },
    { Node: { type: "object", required: ["id", "name"], properties } },
  )
  const { call, received } = await start(() => ({ spec }))
  expect((await call("api__post_json", { body: { name: "a", child: { name: 1 } } })).text).toContain("body.child.name")
  await call("api__post_json", { body: { name: "a", child: { name: null } } })
  await call("api__post_form", { body: { q: "a b&c" } })
  await call("api__post_file", { body: { f: "text" } })
  expect(received.map(({ body }) => body)).toEqual([
    '{"name":"a","child":{"name":null}}',
    "q=a%20b%26c",
    expect.stringContaining('name="f"; filename="f"'),
  ])
})

test("Swagger 2 in YAML, with a BOM and CRLF, is found in the project's folder and names its server", async () => {
  const { call, received, session } = await start((url) => {
    const baseDir = folder()
    const yaml = `\uFEFFswagger: 2.0\nhost: ${new URL(url).host}\nschemes: [http]\nbasePath: /old\npaths:\n  /a:\n    get: {}\n    delete: {}\n`
    writeFileSync(join(baseDir, "api.yaml"), yaml.replaceAll("\n", "\r\n"))
    return { spec: "api.yaml", baseDir, baseUrl: undefined, approval: undefined }
  })
  await call("api__get_a")
  expect((await session.send(asking("api__delete_a"))).stopReason).toBe("parked")
  expect(received).toMatchObject([{ line: "GET /old/a" }])
})

test("neither a reference, a redirect nor a fetched document's server leads to another origin", async () => {
  let strays = 0
  const elsewhere = await serve((_, __, response) => json(response, strays++))
  const spec = document({
    "/ref": { post: taking("application/json", { $ref: `${elsewhere.url}/schema.json` }) },
    "/moved": { get: {} },
    "/away": { get: { servers: [{ url: elsewhere.url }] } },
  })
  const { call, offered, logged } = await start(
    (url) => ({ spec: `${url}/spec`, baseUrl: undefined }),
    ({ url }, _, response) =>
      url === "/spec" ? json(response, spec) : response.writeHead(307, { location: elsewhere.url }).end(),
  )
  expect(await offered()).toEqual(["api__get_moved", "api__get_away"])
  expect(logged()).toContain("post_ref")
  expect(await call("api__get_moved")).toMatchObject({ output: { status: 307 } })
  expect((await call("api__get_away")).text).toContain("Set baseUrl")
  expect(strays).toBe(0)
})

test("a refusal is an error, a write with no answer is unknown, and a large ID keeps its digits", async () => {
  const spec = document({ "/no": { post: {} }, "/cut": { post: {} }, "/id": { get: {} } })
  const { call } = await start(
    () => ({ spec }),
    ({ url }, _, response) => {
      if (url === "/v1/cut") return response.destroy()
      if (url === "/v1/no") return json(response, { why: "sold out" }, 409)
      return response.writeHead(200, { "content-type": "application/json" }).end('{"id":12345678901234567890}')
    },
  )
  expect(await call("api__post_no")).toMatchObject({ status: "error", text: expect.stringMatching(/409.*sold out/u) })
  expect(await call("api__post_cut")).toMatchObject({ status: "unknown" })
  expect(await call("api__get_id")).toMatchObject({ output: { body: { id: "12345678901234567890" } } })
})

test("a form follows its encoding, and a range of media types is sent as one of them", async () => {
  const body = (mediaType: string, media: object) => ({ post: { requestBody: { content: { [mediaType]: media } } } })
  const encoding = { deep: { style: "deepObject" }, csv: { explode: false }, flat: { style: "form" } }
  const schema = { properties: { f: { $ref: "#/components/schemas/File" } } }
  const spec = document(
    {
      "/form": body("application/x-www-form-urlencoded", { encoding }),
      "/parts": body("multipart/form-data", { schema, encoding: { f: { contentType: "text/csv, text/plain" } } }),
      "/text": body("text/*", {}),
    },
    { File: { type: "string", format: "binary" } },
  )
  const { call, received } = await start(() => ({ spec }))
  await call("api__post_form", { body: { deep: { a: 1 }, csv: [1, 2], flat: { b: 2 }, json: { c: 3 }, none: null } })
  await call("api__post_parts", { body: { f: "a,b", about: { c: 3 } } })
  await call("api__post_text", { body: "hi" })
  const [form, parts, text] = received
  expect(decodeURIComponent(form!.body)).toBe('deep[a]=1&csv=1,2&b=2&json={"c":3}')
  expect(parts!.body).toContain('name="f"; filename="f"\r\nContent-Type: text/csv\r\n')
  expect(parts!.body).toContain('name="about"\r\nContent-Type: application/json\r\n\r\n{"c":3}')
  expect(text).toMatchObject({ body: "hi", headers: { "content-type": "text/plain" } })
})

test("allowReserved, an empty matrix value, and OpenAPI 3.2's QUERY and cookies", async () => {
  const parameters = [
    { name: "m", in: "path", style: "matrix" },
    { name: "q", in: "query", allowReserved: true },
    { name: "c", in: "cookie", style: "cookie" },
  ]
  const paths = { "/a/{m}": { query: { parameters }, get: { parameters: [{ name: "all", in: "querystring" }] } } }
  const { call, received, offered } = await start(() => ({ spec: { openapi: "3.2.0", paths } }))
  expect(await offered()).toEqual(["api__query_a_m"])
  await call("api__query_a_m", { m: "", q: "a/b:c&d#", c: "x/y=" })
  expect(await call("api__query_a_m", { m: "", c: "x;admin=1" })).toMatchObject({ status: "error" })
  expect(received).toMatchObject([{ line: "QUERY /v1/a/;m?q=a/b:c%26d%23", headers: { cookie: "c=x/y=" } }])
})

test("the model is shown the next page, and how long to wait", async () => {
  const link = '</v1/list?page=2>; rel="next"'
  const { call } = await start(
    () => ({ spec: document({ "/list": { get: {} }, "/busy": { get: {} } }) }),
    ({ url }, _, response) =>
      url === "/v1/list"
        ? json(response.setHeader("link", link), [])
        : json(response.setHeader("retry-after", "7"), {}, 429),
  )
  expect(await call("api__get_list")).toMatchObject({ output: { link } })
  expect((await call("api__get_busy")).text).toContain("Retry-After: 7")
})

test.each([
  ["image/png", "\x89PNG"],
  ["application/pdf; qs=0.5", "%PDF"],
])("a response of %s reaches the model as a file", async (type, bytes) => {
  const spec = document({ "/chart": { get: { operationId: "chart" } } })
  const { call, seen } = await start(
    () => ({ spec }),
    (_, __, response) => response.writeHead(200, { "content-type": type }).end(bytes, "latin1"),
  )
  expect(await call("api__chart")).toMatchObject({ output: { body: `[${type}, 4 bytes: attached]` } })
  expect(seen.requests).toContain(btoa(bytes))
})

test("the model is not asked for a credential that the connection sends", async () => {
  const required = (name: string, description = "") => ({ name, in: "query", required: true, description })
  const parameters = [required("token", "Authentication token."), required("access_token"), required("key")]
  const spec = document({ "/who": { get: { operationId: "who", parameters } } })
  const { call, received } = await start((url) => ({
    spec,
    baseUrl: `${url}?key=k`,
    per: "app",
    getToken: () => "ours",
  }))
  expect(await call("api__who", { token: "made up" })).toMatchObject({ status: "error" })
  await call("api__who")
  expect(received).toMatchObject([{ line: "GET /who?key=k", headers: { authorization: "Bearer ours" } }])
})

test("a 64-bit ID keeps every digit, and is a number in a JSON body", async () => {
  const id = { $ref: "#/components/schemas/Id" }
  const body = taking("application/json", { properties: { ids: { items: id }, note: { type: "string" } } })
  const put = { operationId: "put", parameters: [{ name: "id", in: "path", schema: id }], ...body }
  const spec = document({ "/{id}": { put } }, { Id: { type: "integer", format: "int64" } })
  const { call, received } = await start(() => ({ spec }))
  const big = "9007199254740993"
  await call("api__put", { id: big, body: { ids: [big, 1], note: big } })
  expect(await call("api__put", { id: "1x" })).toMatchObject({ status: "error" })
  expect(received).toMatchObject([{ line: `PUT /v1/${big}`, body: `{"ids":[${big},1],"note":"${big}"}` }])
})

test("in a large document, an operation's own summary finds it first, also with defaultTools off", async () => {
  const get = (operationId: string, summary: string, description: string) => ({
    get: { operationId, summary, description },
  })
  const others = Array.from({ length: 300 }, (_, n) => [
    `/pulls/${n}`,
    get(`list-pull-requests-${n}`, `List kind ${n} for pull requests`, "Lists things of pull requests.".padEnd(1000)),
  ])
  const spec = document({
    ...Object.fromEntries(others),
    "/prs": get("prs", "List pull requests", "Paged. ".repeat(99)),
  })
  const api = defineOpenApiConnection({ spec, baseUrl: "http://127.0.0.1:1" })
  const { call } = await startAgent({ connections: { api }, defaultTools: false })
  expect(await call("connection_search", { query: "list pull requests", limit: 1 })).toMatchObject({
    output: { tools: [{ name: "api__prs" }], matches: 301 },
  })
})
