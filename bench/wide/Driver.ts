import type { Eva, Event, InvokeInput, InvokeResponse, PublishInput } from "evabus/core"
import { PUBLISHERS } from "../bus/Workload.ts"
import { inParallel } from "../harness/Measure.ts"

/**
 * One way in to evabus. `isSample` marks one stream, call or turn of many: a driver that needs a process for each takes only
 * that one itself.
 */
export interface Driver {
  /** Resolves when all `count` events are stored. */
  publish(count: number, eventOf: (n: number) => PublishInput): Promise<void>
  follow(query: Query, isSample: boolean): AsyncIterable<Event>
  invoke(request: Call, isSample: boolean): Promise<InvokeResponse>
  newSession(): Promise<Conversation>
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

/** The library and the client, which have the same methods. */
export const methodsDriver = (eva: Eva): Driver => ({
  publish: (count, eventOf) => inParallel(PUBLISHERS, count, (n) => eva.publish(eventOf(n))),
  follow: (query) => eva.events(query),
  invoke: (request) => eva.invoke(request),
  async newSession() {
    const session = await eva.sessions.create()
    return { id: session.id, send: async (message) => (await session.send(message)).text }
  },
})
