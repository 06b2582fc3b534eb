import { createHmac } from "node:crypto"
import { once } from "node:events"
import { createServer } from "node:http"
import type { AddressInfo } from "node:net"
import { text } from "node:stream/consumers"

const SECRET = "not-a-secret"

export interface Post {
  readonly kind: "slack" | "labels" | "comments"
  readonly text: string
  /** The value of its Allow button. */
  readonly allow: string | undefined
}

/** GitHub and Slack on loopback. A post is answered once `onPost` is done with it. */
export const startFakes = async (onPost: (post: Post) => unknown) => {
  const server = createServer((request, response) => {
    void text(request).then(
      async (raw) => {
        const sent = JSON.parse(raw)
        const kind = sent.channel ? "slack" : sent.labels ? "labels" : "comments"
        await onPost({
          kind,
          text: String(sent.text ?? sent.labels ?? sent.body),
          allow: sent.blocks?.[1]?.elements[0].value,
        })
        response.end('{"ok":true}')
      },
      () => {},
    )
  })
  await once(server.listen(0, "127.0.0.1"), "listening")
  // A TCP server's address is never a path.
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`
  const env = {
    GITHUB_API_URL: url,
    GITHUB_TOKEN: SECRET,
    GITHUB_WEBHOOK_SECRET: SECRET,
    SLACK_API_URL: url,
    SLACK_BOT_TOKEN: SECRET,
    SLACK_SIGNING_SECRET: SECRET,
    SLACK_CHANNEL: "CTEAM",
    SLACK_APPROVERS: "UMAINTAINER",
  }
  return { env, [Symbol.dispose]: () => (server.closeAllConnections(), void server.close()) }
}

const sign = (signed: string): string => createHmac("sha256", SECRET).update(signed).digest("hex")

const fromGitHub = (url: string, number: number, fields: object): Request => {
  const issue = { id: number, number, title: "Checkout crashes", body: null }
  const body = JSON.stringify({ repository: { full_name: "acme/shop" }, issue, ...fields })
  return new Request(`${url}/github`, {
    method: "POST",
    body,
    headers: { "x-hub-signature-256": `sha256=${sign(body)}` },
  })
}

export const opened = (url: string, issue: number): Request => fromGitHub(url, issue, { action: "opened" })

export const replied = (url: string, issue: number, association = "MEMBER"): Request =>
  fromGitHub(url, issue, { action: "created", comment: { author_association: association } })

export const pressed = (url: string, value: string, now: number = Date.now()): Request => {
  const payload = { type: "block_actions", user: { id: "UMAINTAINER" }, channel: { id: "CTEAM" }, actions: [{ value }] }
  const [body, time] = [`payload=${encodeURIComponent(JSON.stringify(payload))}`, `${Math.floor(now / 1000)}`]
  const headers = { "x-slack-request-timestamp": time, "x-slack-signature": `v0=${sign(`v0:${time}:${body}`)}` }
  return new Request(`${url}/slack`, { method: "POST", body, headers })
}
