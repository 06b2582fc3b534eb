import * as Effect from "effect/Effect"
import { expect, test } from "vitest"
import { keepThread, takeThread } from "../src/SpareThreads.ts"
import { makeWriteThread } from "../src/WriteThread.ts"

const inNewStore = (...statements: ReadonlyArray<string>): Promise<unknown> =>
  makeWriteThread(":memory:").pipe(
    Effect.flatMap((thread) => thread.run(statements.map((sql) => ({ sql, parameters: [] })))),
    Effect.scoped,
    Effect.runPromise,
  )

test("a store finds nothing of the one that its thread had before, not even an open transaction", async () => {
  const statements = ["BEGIN", "CREATE TABLE notes (text)", "INSERT INTO notes VALUES ('a')", "SELECT text FROM notes"]
  expect(await inNewStore(...statements)).toEqual([["a"]])
  expect(await inNewStore(...statements)).toEqual([["a"]])
})

test("a store opens though a spare thread has died", async () => {
  const dead = takeThread()
  keepThread(dead)
  await dead.terminate()
  // Other tests in this process may have left spares, which are taken first.
  const answers = await Promise.all([1, 2, 3].map((n) => inNewStore(`SELECT ${n}`)))
  expect(answers).toEqual([[[1]], [[2]], [[3]]])
})
