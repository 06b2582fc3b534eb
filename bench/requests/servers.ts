// One event in each request, as curl and webhooks send them.
import assert from "node:assert/strict"
import { join } from "node:path"
import { topicOf } from "../bus/Sink.ts"
import { payloadOf, tallyOf } from "../bus/Workload.ts"
import { createProject, serve } from "../harness/Daemon.ts"
import type { Job, Step } from "../harness/Job.ts"
import { millisOf } from "../harness/Measure.ts"
import { startServer } from "../harness/Server.ts"
import { connectionsTo } from "../steps/Connections.ts"

const CONNECTIONS = 64
const FULL = { warmUp: 30_000, timed: 100_000 }
const QUICK = { warmUp: 100, timed: 500 }

/** Gives the number of events that it sent. */
const measure = async (job: Job, url: string, token: string): Promise<number> => {
  await using http = connectionsTo(url, { authorization: `Bearer ${token}` })
  const { warmUp, timed } = job.quick ? QUICK : FULL
  const seqs = new Set<number>()
  let sent = 0
  const send = async (connection: string, until: number): Promise<void> => {
    while (sent < until) {
      const event = { topic: topicOf(sent), payload: payloadOf(sent++) }
      seqs.add((await http.send<{ seq: number }>(connection, "/v1/events", event)).seq)
    }
  }
  const sendAll = (until: number): Promise<unknown> =>
    Promise.all(Array.from({ length: CONNECTIONS }, (_, n) => send(`c${n}`, until)))
  await sendAll(warmUp)
  job.record("eventsPerSecond", timed / ((await millisOf(() => sendAll(warmUp + timed))) / 1000))
  assert.equal(seqs.size, sent)
  return sent
}

export const daemon: Step = async (job) => {
  const dir = join(job.dir, "project")
  createProject(job, "plain", dir)
  await using served = await serve(job, dir)
  const sent = await measure(job, served.url, served.token)
  const response = await served.client.invoke({ target: { agent: "sink" }, input: "tally" })
  assert.deepEqual(response.status === "completed" ? response.output : response, tallyOf(sent))
}

export const bare: Step = async (job) => {
  await using server = await startServer(process.execPath, (port) => [
    join(import.meta.dirname, "bare-server.ts"),
    port,
  ])
  await measure(job, `http://127.0.0.1:${server.port}`, "none")
}

export const embedding: Step = async (job) => {
  const dir = join(job.dir, "project")
  createProject(job, "plain", dir)
  const program = join(import.meta.dirname, "embedding-server.ts")
  await using server = await startServer(process.execPath, (port) => [program, port], { cwd: dir })
  await measure(job, `http://127.0.0.1:${server.port}`, "none")
}
