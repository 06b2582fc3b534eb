import { loadPeer } from "@evabus/agent-runtime"
import type * as Sdk from "@slack/socket-mode"
import { jsonIn } from "./Http.ts"
import type { Incoming, Link } from "./Platform.ts"
import { sdkLog } from "./Socket.ts"

export const SLACK_SDK = "@slack/socket-mode"

interface Envelope {
  readonly body: unknown
  ack(this: void, answer: unknown): Promise<void>
}

/** Holds the socket at `url`, which `apps.connections.open` gave. Slack sends an event again until it is acknowledged. */
export const holdSocketMode = async (
  { appToken, url }: { appToken: string; url: string },
  read: (payload: unknown) => Promise<Incoming>,
  { accept, signal }: Link,
): Promise<void> => {
  const { SocketModeClient, LogLevel } = loadPeer<typeof Sdk>(SLACK_SDK)
  const { getGlobalDispatcher } = await import("undici")
  signal.throwIfAborted()
  const { logger, throwIfFailed } = sdkLog("Slack")
  const client = new SocketModeClient({
    appToken,
    // The channel reconnects. The SDK's own loop ends in an unhandled rejection when the network is down.
    autoReconnectEnabled: false,
    logger: { ...logger, setName() {}, setLevel() {}, getLevel: () => LogLevel.WARN },
    dispatcher: getGlobalDispatcher(),
    clientOptions: { fetch: async () => Response.json({ ok: true, url }) },
  })
  client.on("slack_event", ({ body, ack }: Envelope) => {
    // A failure to store aborts `signal`, and an acknowledgement that is lost brings the event again.
    accept(() => read(body))
      .then(jsonIn)
      .then(ack)
      .catch(() => {})
  })
  await new Promise((resolve) => {
    client.once("disconnected", resolve)
    signal.addEventListener("abort", resolve)
    client.start().catch(resolve)
  })
  await client.disconnect()
  throwIfFailed()
}
