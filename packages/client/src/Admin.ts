import { type AdminCalls, parseMillis, type PruneRequest } from "@evabus/core"
import { encode, encodeEvents } from "./Encode.ts"
import type { Shared } from "./Sessions.ts"
import { keyed, keyIn, send } from "./Transport.ts"

/** A `Duration` does not survive JSON. */
const inMillis = (request: PruneRequest): PruneRequest => ({
  ...request,
  rules: request.rules?.map((rule) =>
    rule.maxAge === undefined ? rule : { ...rule, maxAge: parseMillis("maxAge", rule.maxAge) },
  ),
})

export const adminCalls = ({ connection, run }: Shared): AdminCalls => {
  const manner = "once"
  const about = (name: string, request: object) => ({ params: { name }, body: encode("The request", request) })
  return {
    backup: (request) =>
      run(() => send(connection, "POST /v1/backups", { body: encode("A backup", request), manner: "patient" })),
    held: () => run(async () => (await send(connection, "GET /v1/hold", { manner: "patient" })).held),
    release: () => run(() => send(connection, "POST /v1/hold/release")),
    pause: (name, options = {}) =>
      run(() =>
        send(connection, "POST /v1/subscriptions/:name/pause", { params: { name }, ...keyed("The request", options) }),
      ),
    resume: (name, key) =>
      run(() => send(connection, "POST /v1/subscriptions/:name/resume", { ...keyIn(key), params: { name } })),
    dropOrphan: (name) => run(() => send(connection, "DELETE /v1/subscriptions/:name", { params: { name }, manner })),
    renameOrphan: (name, request) =>
      run(() => send(connection, "POST /v1/subscriptions/:name/rename", { ...about(name, request), manner })),
    replay: (name, range) =>
      run(() => send(connection, "POST /v1/subscriptions/:name/replay", { ...about(name, range), manner })),
    import: (events) => run(() => send(connection, "POST /v1/import", { body: encodeEvents(events) })),
    deleteSession: (id) => run(() => send(connection, "DELETE /v1/session/:id", { params: { id }, manner })),
    compact: () => run(() => send(connection, "POST /v1/compact", { manner })),
    prune: (request = {}) =>
      run(() =>
        send(connection, "POST /v1/prune", { body: encode("A pruning", inMillis(request)), manner: "patient" }),
      ),
    sql: (request) =>
      run(() => send(connection, "POST /v1/sql", { body: encode("A query", request), manner: "patient" })),
    doctor: (query = {}) => run(() => send(connection, "GET /v1/doctor", { query, manner: "patient" })),
  }
}
