import type { HttpChatTransportInitOptions, UIMessage } from "ai"
import type { Runtime } from "evabus"
import { withoutHistory } from "evabus/client"
import type {
  BudgetBalance,
  ChatHistory,
  Eva,
  Event,
  InvokeInput,
  InvokeResponse,
  Paged,
  PublishInput,
  RunSummary,
  SessionSummary,
  UsageReport,
} from "evabus/core"
import { PUBLISHERS } from "../bus/Workload.ts"
import type { Daemon } from "../harness/Daemon.ts"
import { inParallel } from "../harness/Measure.ts"

/**
 * One way in to evabus. `isSample` marks one stream, watch, call or turn of many: a driver that needs a process for each takes only
 * that one itself.
 */
export interface Driver {
  /** Resolves when all `count` events are stored. */
  publish(count: number, eventOf: (n: number) => PublishInput): Promise<void>
  follow(query: Query, isSample: boolean): AsyncIterable<Event>
  invoke(request: Call, isSample: boolean): Promise<InvokeResponse>
  newSession(): Promise<Conversation>
  watch(actor: string, key: string, isSample: boolean): AsyncIterable<unknown>
  runs(query: {
    readonly workflow: string
    readonly limit: number
    readonly after: string | undefined
  }): Promise<Paged<RunSummary>>
  sessions(query: { readonly words: string; readonly after: string | undefined }): Promise<Paged<SessionSummary>>
  history(query: Search): Promise<{ readonly items: ReadonlyArray<Event>; readonly next?: number }>
  usageByTenant(): Promise<UsageReport>
  raise(request: { readonly usd: number; readonly tenant: string }): Promise<BudgetBalance>
  deleteTenant(name: string): Promise<unknown>
  readonly chat?: Chats
}

/** The agent that sessions and chats talk to. */
export const AGENT = "repeater"

export interface Chats {
  /** The options of the AI SDK's `DefaultChatTransport`. */
  readonly transport: HttpChatTransportInitOptions<UIMessage>
  get(id: string): Promise<ChatHistory>
}

export interface Search {
  readonly key?: string
  readonly where?: Readonly<Record<string, string>>
  readonly before: number | undefined
}

export interface Query {
  readonly pattern: string
  readonly after: number
}

export interface Call extends InvokeInput {
  readonly target: { readonly agent: string }
  readonly key: string
}

export interface Conversation {
  readonly id: string
  /** Takes a turn, and gives its answer. */
  send(message: string, isSample: boolean): Promise<string | undefined>
}

/** A client refuses publishes once 128 MiB wait in it. */
const MAX_WAITING_BYTES = 100 * 1024 * 1024

const publishersOf = (event: PublishInput): number =>
  Math.min(PUBLISHERS, Math.ceil(MAX_WAITING_BYTES / JSON.stringify(event).length))

/** The library and the client, which have the same methods. */
const methodsDriver = (eva: Eva, chat: Chats): Driver => ({
  publish: (count, eventOf) => inParallel(publishersOf(eventOf(0)), count, (n) => eva.publish(eventOf(n))),
  follow: (query) => eva.events(query),
  invoke: (request) => eva.invoke(request),
  async newSession() {
    const session = await eva.sessions.create({ agent: AGENT })
    return { id: session.id, send: async (message) => (await session.send(message)).text }
  },
  watch: (actor, key) => eva.watch(actor, key),
  runs: (query) => eva.runs.list(query),
  sessions: (query) => eva.sessions.list(query),
  history: (query) => eva.inspect.history(query),
  usageByTenant: () => eva.usage({ by: ["tenant"] }),
  raise: (request) => eva.budgets.raise(request),
  deleteTenant: (name) => eva.tenants.delete(name),
  chat,
})

export const libraryDriver = (eva: Runtime): Driver => {
  const user = eva.as({ id: "ann" })
  return methodsDriver(eva, {
    transport: {
      api: `http://app/v1/chat/${AGENT}`,
      fetch: (url, init) => user.fetch(new Request(url, init)),
      prepareSendMessagesRequest: withoutHistory,
    },
    get: (id) => user.chats.get(AGENT, id),
  })
}

export const clientDriver = ({ client, url, token }: Daemon): Driver =>
  methodsDriver(client, {
    transport: {
      api: `${url}/v1/chat/${AGENT}`,
      headers: { authorization: `Bearer ${token}` },
      prepareSendMessagesRequest: withoutHistory,
    },
    get: (id) => client.chats.get(AGENT, id),
  })
