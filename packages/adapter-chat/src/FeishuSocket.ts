import { loadPeer } from "@evabus/agent-runtime"
import { EvaError } from "@evabus/core"
import * as Schema from "effect/Schema"
import { setTimeout as sleep } from "node:timers/promises"
import { callJson, jsonIn } from "./Http.ts"
import { type Incoming, type Link, parser, Text } from "./Platform.ts"
import { HANDSHAKE_TIMEOUT_MILLIS, likeFetch, sdkLog } from "./Socket.ts"

export const FEISHU_SDK = "@larksuiteoapi/node-sdk"

/** With its reconnecting off, the SDK calls nothing when its socket closes. */
const CHECK_MILLIS = 250
const PONG_SECONDS = 30
/** Feishu is busy, has failed, or still counts too many connections. Any other refusal lasts. */
const TRANSIENT = [1, 1_000_040_343, 1_000_040_350]

/** What is used of the SDK, whose own declarations take 17 MB. */
interface Sdk {
  readonly EventDispatcher: new (options: object) => { register(handlers: object): object }
  readonly WSClient: new (options: object) => {
    start(options: { eventDispatcher: object }): Promise<void>
    getConnectionStatus(): { state: string }
    close(options: { force: boolean }): void
  }
}

const parseEndpoint = parser(
  "Feishu's answer",
  Schema.Struct({ code: Schema.Int, msg: Text, data: Schema.optional(Schema.Unknown) }),
)

/** Holds one long connection. The SDK acknowledges an event once its handler resolves, and Feishu repeats one that is not. */
export const holdLongConnection = async (
  { appId, appSecret, domain }: { appId: string; appSecret: string; domain: string },
  readers: Readonly<Record<string, (event: unknown) => Incoming | Promise<Incoming>>>,
  { accept, signal }: Link,
): Promise<void> => {
  const { EventDispatcher, WSClient } = loadPeer<Sdk>(FEISHU_SDK)
  const body = { AppID: appId, AppSecret: appSecret }
  const endpoint = parseEndpoint(await callJson("Feishu", `${domain}/callback/ws/endpoint`, { body, signal }))
  if (endpoint.code !== 0)
    throw new EvaError({
      kind: TRANSIENT.includes(endpoint.code) ? "unavailable" : "unauthenticated",
      message: `Feishu refused a long connection: ${endpoint.code} ${endpoint.msg}`,
    })

  const { logger, throwIfFailed } = sdkLog("Feishu")
  const handlers = Object.entries(readers).map(([type, read]) => [
    type,
    (event: unknown) => accept(() => read(event)).then(jsonIn),
  ])
  const client = new WSClient({
    appId,
    appSecret,
    logger,
    autoReconnect: false,
    httpInstance: { request: async () => endpoint },
    agent: likeFetch,
    handshakeTimeoutMs: HANDSHAKE_TIMEOUT_MILLIS,
    wsConfig: { pingTimeout: PONG_SECONDS },
  })
  try {
    await client.start({ eventDispatcher: new EventDispatcher({ logger }).register(Object.fromEntries(handlers)) })
    while (["connecting", "connected"].includes(client.getConnectionStatus().state))
      await sleep(CHECK_MILLIS, undefined, { signal })
  } finally {
    client.close({ force: true })
  }
  throwIfFailed()
}
