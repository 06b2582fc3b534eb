import { it } from "@effect/vitest"
import { layerPostgres } from "@evabus/adapter-postgres"
import { IsLengthy } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Logger from "effect/Logger"
import { afterAll, beforeAll } from "vitest"
import { checkIndex, histories } from "../../eventbus/test/IndexModel.ts"
import { type Postgres, startPostgres } from "./Server.ts"

let server: Postgres
beforeAll(async () => void (server = await startPostgres()), 120_000)
afterAll(() => server[Symbol.asyncDispose](), 120_000)

it.live.prop(
  "two nodes that publish, delete and crash share one key index, which answers as a plain filter does",
  { history: histories },
  ({ history }) =>
    Effect.gen(function* () {
      const url = yield* Effect.promise(() => server.database())
      // These processes' clocks end every wait at once, so a statement must have no time limit.
      const check = Effect.provideService(Effect.scoped(checkIndex(history, 2)), IsLengthy, true)
      yield* Effect.provide(check, [layerPostgres(url), Logger.layer([])])
    }),
  { arbitrary: { seed: process.env["EVA_TEST_SEED"] ?? 1, runs: 20, size: 100 } },
)
