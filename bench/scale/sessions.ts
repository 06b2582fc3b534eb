import assert from "node:assert/strict"
import { randomBytes } from "node:crypto"
import { once } from "node:events"
import { createServer } from "node:http"
import type { AddressInfo } from "node:net"
import { join } from "node:path"
import { text } from "node:stream/consumers"
import type { ContentPart, Session } from "evabus"
import { createProject, type Daemon, serve } from "../harness/Daemon.ts"
import type { Job, Step } from "../harness/Job.ts"
import { millisOf } from "../harness/Measure.ts"
import { peakRssMegabytes } from "../harness/Memory.ts"
import { answer, question } from "../turns/Script.ts"

const HEAP_MEGABYTES = 256
const RESTARTS = 5
const CHARACTERS_PER_TOKEN = 4
const TOKENS_PER_FILE = 1600

/** An OpenAI-compatible model that calls the tool and then answers. Unlike the one of `turns`, it also writes summaries. */
const startModel = async (): Promise<AsyncDisposable & { readonly url: string }> => {
  let calls = 0
  const reply = (body: string): string => {
    const isDue = body.includes('"tools":') && body.lastIndexOf('"role":"user"') > body.lastIndexOf('"role":"tool"')
    const call = { index: 0, id: `call_${++calls}`, function: { name: "lookup", arguments: '{"order":1}' } }
    const choice = isDue
      ? { delta: { tool_calls: [call] }, finish_reason: "tool_calls" }
      : { delta: { content: answer }, finish_reason: "stop" }
    const pieces = body.split(/;base64,[^"]*/u)
    const prompt_tokens =
      Math.ceil(pieces.join("").length / CHARACTERS_PER_TOKEN) + (pieces.length - 1) * TOKENS_PER_FILE
    const chunk = { choices: [{ index: 0, ...choice }], usage: { prompt_tokens, completion_tokens: 20 } }
    return `data: ${JSON.stringify(chunk)}\n\ndata: [DONE]\n\n`
  }
  const server = createServer((request, response) => {
    void text(request).then((body) => response.writeHead(200, { "content-type": "text/event-stream" }).end(reply(body)))
  }).listen(0, "127.0.0.1")
  await once(server, "listening")
  // It listens on TCP.
  const { port } = server.address() as AddressInfo
  return { url: `http://127.0.0.1:${port}/v1`, [Symbol.asyncDispose]: () => server[Symbol.asyncDispose]() }
}

const turn = (session: Session, message: string | Array<ContentPart>): Promise<number> =>
  millisOf(async () => {
    const result = await session.send(message)
    assert.equal(result.text, answer, JSON.stringify(result))
  })

/** Fills one session under a small heap. Then it restarts the daemon, and times that session's next turns and a new session's. */
const measure = async (
  job: Job,
  turns: number,
  message: (turn: number) => string | Array<ContentPart>,
): Promise<void> => {
  const dir = join(job.dir, "project")
  createProject(job, "long", dir)
  await using model = await startModel()
  const start = (): Promise<Daemon> =>
    serve(job, dir, [], { LONG_MODEL_URL: model.url, NODE_OPTIONS: `--max-old-space-size=${HEAP_MEGABYTES}` })

  let id: string
  {
    await using daemon = await start()
    const session = await daemon.client.sessions.create()
    id = session.id
    for (let number = 1; number <= turns; number++) await turn(session, message(number))
    job.record("peakRssMegabytes", await peakRssMegabytes(daemon.pid))
  }
  for (let restart = 0; restart < (job.quick ? 1 : RESTARTS); restart++) {
    {
      await using daemon = await start()
      job.record("newMillis", await turn(await daemon.client.sessions.create(), question(1)))
    }
    await using daemon = await start()
    job.record("firstMillis", await turn(daemon.client.sessions.open(id), question(1)))
    job.record("secondMillis", await turn(daemon.client.sessions.open(id), question(2)))
  }
}

const withFile =
  (type: "image" | "file", mediaType: string, bytes: number) =>
  (number: number): Array<ContentPart> => [
    { type: "text", text: question(number) },
    { type, mediaType, data: randomBytes(bytes).toString("base64") },
  ]

export const turns: Step = (job) => measure(job, job.quick ? 60 : 5000, question)

export const photos: Step = (job) => measure(job, job.quick ? 2 : 100, withFile("image", "image/jpeg", 6e6))

export const documents: Step = (job) => measure(job, job.quick ? 1 : 3, withFile("file", "application/pdf", 30e6))
