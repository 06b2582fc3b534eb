import assert from "node:assert/strict"
import { createHmac } from "node:crypto"
import { EventEmitter, once } from "node:events"
import { createServer, request } from "node:http"
import type { AddressInfo } from "node:net"
import { join } from "node:path"
import { text } from "node:stream/consumers"
import { createProject, serve } from "../harness/Daemon.ts"
import type { Job, Step } from "../harness/Job.ts"
import { timeTurns } from "./Turns.ts"

type Send = (url: string, message: string, id: string, replies: EventEmitter) => Promise<string>

const sign = (signed: string): string => createHmac("sha256", "bench").update(signed).digest("hex")

// Not `fetch`, which costs the sender more than the webhook costs the daemon.
const post = async (url: string, body: string, headers: Record<string, string>, status: number): Promise<void> => {
  const [response] = await once(request(url, { method: "POST", headers }).end(body), "response")
  assert.equal(response.statusCode, status, await text(response))
}

const mention = (url: string, message: string, ts: string): Promise<void> => {
  const event = { type: "app_mention", channel: "C1", user: "U1", ts, text: message }
  const [body, time] = [JSON.stringify({ type: "event_callback", event }), `${Math.floor(Date.now() / 1000)}`]
  const headers = { "x-slack-request-timestamp": time, "x-slack-signature": `v0=${sign(`v0:${time}:${body}`)}` }
  return post(`${url}/slack`, body, headers, 200)
}

/** Runs the daemon beside a Slack on loopback, which tells `replies` of each post under its thread's name. */
const measure = async (job: Job, send: Send): Promise<void> => {
  const replies = new EventEmitter().setMaxListeners(0)
  await using slack = createServer((incoming, response) => {
    void text(incoming).then((raw) => {
      response.end('{"ok":true,"user":{"name":"bench"}}')
      if (!incoming.url?.endsWith("/chat.postMessage")) return
      const posted = JSON.parse(raw)
      replies.emit(posted.thread_ts, posted.text)
    })
  })
  await once(slack.listen(0, "127.0.0.1"), "listening")
  // A TCP server's address is never a path.
  process.env["BENCH_SLACK_URL"] = `http://127.0.0.1:${(slack.address() as AddressInfo).port}`
  const dir = join(job.dir, "project")
  createProject(job, "webhooks", dir)
  await using daemon = await serve(job, dir)
  let sent = 0
  await timeTurns(job, (message) => send(daemon.url, message, `${++sent}.1`, replies))
}

/** A signed webhook, until its event is synced. */
export const toTopic: Step = (job) =>
  measure(job, async (url, message, id) => {
    const body = JSON.stringify({ message })
    await post(`${url}/hook`, body, { "x-github-delivery": id, "x-hub-signature-256": `sha256=${sign(body)}` }, 202)
    return message
  })

/** A mention in a new thread, until Slack has its 200. Earlier mentions' turns run meanwhile. */
export const slackAck: Step = (job) => measure(job, (url, message, id) => mention(url, message, id).then(() => message))

/** The same, until the agent's reply reaches Slack. */
export const slackReply: Step = (job) =>
  measure(job, async (url, message, id, replies) => {
    const [[reply]] = await Promise.all([once(replies, id), mention(url, message, id)])
    return String(reply)
  })
