import { createClient } from "@evabus/client"
import { filesOf } from "@evabus/core"
import { defineAgent, defineChannel, type FilePart, jwt, none, POST, scriptedModel } from "@evabus/runtime"
import { randomBytes } from "node:crypto"
import { expect, onTestFinished, test } from "vitest"
import { asBearer, ask, bodyOf, issuer, serve, signJwt } from "./harness.ts"

const MEBIBYTE = 1024 * 1024
const pdf = randomBytes(30_000_000)
const document: FilePart = { type: "file", mediaType: "application/pdf", name: "a—b.pdf", data: pdf.toString("base64") }

const model = scriptedModel(({ messages: [first] }) =>
  String(first?.role === "user" && first.content.some((part) => "data" in part && part.data === document.data)),
)

test("a user sends a PDF of 30 MB through the client, and only they and the operator get it back", async () => {
  const { url, get } = await serve({ agents: { a: defineAgent({ model }) }, auth: jwt(issuer) })
  const client = createClient({ url, token: await signJwt("ada", 600) })
  onTestFinished(() => client.close())
  const session = await client.sessions.create()
  expect(await session.send([document])).toMatchObject({ text: "true" })
  const [{ id } = { id: "" }] = (await Array.fromAsync(session.events({ follow: false }))).flatMap(filesOf)
  expect(pdf.equals(await session.file(id))).toBe(true)

  const path = `/v1/session/${session.id}/files/${id}`
  expect((await ask(url, `GET ${path}`, asBearer(await signJwt("bob", 600)))).status).toBe(403)
  const response = await get(path)
  await response.body?.cancel()
  expect(Object.fromEntries(response.headers)).toMatchObject({
    "content-type": "application/pdf",
    "content-disposition": "attachment",
    "x-content-type-options": "nosniff",
  })
})

test.each(["in its body", "by a link"])("a channel takes a PDF of 30 MB %s", async (how) => {
  const chat = defineChannel({
    auth: none(),
    fetchFile: () => pdf,
    routes: [
      POST("/chat", async (request, { from }) =>
        Response.json(await from("ada").send(await bodyOf(new Response(request.body)))),
      ),
    ],
  })
  const { eva, post } = await serve({ agents: { a: defineAgent({ model, channels: { chat } }) } })
  const part = how === "in its body" ? document : { type: "file", mediaType: "application/pdf", url: "a.pdf" }
  const { sessionId } = await bodyOf(post("/chat", JSON.stringify([part])))
  for await (const { type, data } of eva.sessions.open(sessionId).events())
    if (type === "message.completed") return expect(data.text).toBe("true")
})

test("the room for files is only on the routes of messages, and is no room for wide JSON", async () => {
  const { post, get } = await serve({ agents: { a: defineAgent({ model, limits: { fileBytes: 3 * MEBIBYTE } }) } })
  expect(await bodyOf(get("/v1/health"))).toMatchObject({
    maxBodyBytes: 16 * MEBIBYTE,
    maxMessageBodyBytes: 20 * MEBIBYTE,
  })
  const wide = `{"message":[${'{"type":"text","text":"Hello, and welcome."},'.repeat(400_000)}{}]}`
  expect(await bodyOf(post("/v1/session", wide))).toMatchObject({
    error: { message: expect.stringContaining("too many values") },
  })
})
