import type { EvaError } from "@evabus/core"
import { Database } from "@evabus/eventbus"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Semaphore from "effect/Semaphore"
import { connect, typed } from "./LocalConnection.ts"

const InTransaction = Context.Reference("evabus/InMemoryTransaction", { defaultValue: () => false })

/** A store that lasts as long as its layer, for tests. It uses no other thread, so a simulation repeats exactly. */
export const layerSqliteInMemory: Layer.Layer<Database, EvaError> = Layer.effect(
  Database,
  Effect.map(connect(":memory:"), (query) => {
    const turn = Semaphore.makeUnsafe(1)
    return {
      dialect: "sqlite",
      rows: typed((sql, parameters) =>
        Effect.withFiber((fiber) =>
          fiber.getRef(InTransaction) ? query(sql, parameters) : turn.withPermit(query(sql, parameters)),
        ),
      ),
      transaction: (work) =>
        query("BEGIN").pipe(
          Effect.andThen(Effect.provideService(work, InTransaction, true)),
          Effect.tap(query("COMMIT")),
          // After some errors SQLite has rolled back by itself, and refuses to do it again.
          Effect.onError(() => Effect.ignore(query("ROLLBACK"))),
          Semaphore.withPermit(turn),
        ),
    }
  }),
)
