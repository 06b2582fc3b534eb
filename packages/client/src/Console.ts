import type { ConsoleLink, InspectCalls } from "@evabus/core"
import { encode } from "./Encode.ts"
import type { Shared } from "./Sessions.ts"
import { send } from "./Transport.ts"

/** Signing in to the web console. */
export interface ConsoleCalls {
  link(): Promise<ConsoleLink>
  /** Trades the code of a link for a token that expires. The client's own token plays no part. */
  signIn(code: string): Promise<{ readonly token: string; readonly expiresAt: number }>
}

export const consoleCalls = ({ connection, run }: Shared): ConsoleCalls => ({
  link: () =>
    run(async () => {
      const { path, expiresAt } = await send(connection, "POST /v1/console/link")
      return { url: connection.url + path, expiresAt }
    }),
  signIn: (code) =>
    run(() => send(connection, "POST /v1/console/sign-in", { body: encode("The code", { code }), manner: "once" })),
})

export const inspectCalls = ({ connection, run }: Shared): InspectCalls => ({
  history: (query) => run(() => send(connection, "GET /v1/history", { query })),
  instances: (actor, query) =>
    run(() => send(connection, "GET /v1/state/:actor/instances", { params: { actor }, query })),
  timers: (query) => run(() => send(connection, "GET /v1/timers", { query })),
  explain: (id, inTenant) =>
    run(async () => (await send(connection, "GET /v1/explain", { query: { ...inTenant, id } })).events),
  key: (key, query) => run(() => send(connection, "GET /v1/key", { query: { ...query, key } })),
  activity: () => run(() => send(connection, "GET /v1/activity")),
})
