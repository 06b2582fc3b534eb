import type { TriageCalls } from "@evabus/core"
import { encode } from "./Encode.ts"
import type { Shared } from "./Sessions.ts"
import { keyed, send } from "./Transport.ts"

export const triageCalls = ({ connection, run, nextId }: Shared): TriageCalls => ({
  deadLetterGroups: (query) => run(() => send(connection, "GET /v1/dead-letters/groups", { query })),
  deadLetter: (id) => run(() => send(connection, "GET /v1/dead-letters/:id", { params: { id } })),
  recording: (id) => run(() => send(connection, "GET /v1/dead-letters/:id/recording", { params: { id } })),
  bulk: {
    count: (request) => run(() => send(connection, "POST /v1/bulk/count", { body: encode("A count", request) })),
    start: (request) =>
      run(() =>
        send(
          connection,
          "POST /v1/bulk",
          keyed("A bulk action", { ...request, idempotencyKey: request?.idempotencyKey ?? nextId() }),
        ),
      ),
    get: (id) => run(() => send(connection, "GET /v1/bulk/:id", { params: { id } })),
    list: () => run(async () => (await send(connection, "GET /v1/bulk")).items),
    stop: (id) => run(() => send(connection, "POST /v1/bulk/:id/stop", { params: { id } })),
  },
})
