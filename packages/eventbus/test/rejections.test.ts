import { isEvaError } from "@evabus/core"
import { Database, inCommit } from "@evabus/eventbus"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { expect } from "vitest"
import { draft, nextTurn, property, readAll, startProcess, upTo } from "./Harness.ts"

const CREATE_NOTES = "CREATE TABLE notes (id TEXT NOT NULL)"
const BAD_WRITES = [
  ["INSERT INTO notes VALUES (NULL)", "NOT NULL constraint failed: notes.id"],
  ["INSERT INTO missing VALUES (1)", "no such table: missing"],
] as const

for (const [sql, detail] of BAD_WRITES)
  property(`a commit that fails with "${detail}" stops the log and stores nothing`, 1, upTo(0), function* () {
    const database = yield* Database
    const { log, stop } = yield* startProcess(Layer.empty)
    yield* database.rows(CREATE_NOTES)
    yield* log.append([draft("/before", 0)])

    const outcomes: Array<unknown> = []
    log.writer.append([draft("/sent", 0)], (outcome) => outcomes.push(outcome))
    log.writer.record(
      (commit) => {
        commit.publish(draft("/own", 0))
        commit.write(inCommit(Effect.asVoid(database.rows(sql))))
      },
      (outcome) => outcomes.push(outcome),
    )
    for (let turns = 0; turns < 200 && outcomes.length < 2; turns++) yield* nextTurn
    expect(outcomes.map(isEvaError)).toEqual([true, true])
    expect(yield* Deferred.await(log.writer.stopped)).toMatchObject({
      retryable: false,
      message: expect.stringContaining(detail),
    })

    yield* stop
    const next = yield* startProcess(Layer.empty)
    expect((yield* readAll(next.log)).map(({ topic }) => topic)).toEqual(["/before"])
  })

property("a sender whose write the store rejects is refused, and the log goes on", 1, upTo(0), function* () {
  const database = yield* Database
  const { log } = yield* startProcess(Layer.empty)
  yield* database.rows(CREATE_NOTES)
  const [[sql, detail]] = BAD_WRITES

  for (const topic of ["/first", "/second"]) {
    let outcome: unknown
    const attachment = { bytes: 0, write: Effect.asVoid(database.rows(sql)) }
    log.writer.append([draft("/sent", 0)], (given) => (outcome = given), attachment)
    yield* log.commit((commit) => commit.publish(draft(topic, 0)))
    expect(outcome).toMatchObject({ message: expect.stringContaining(detail) })
  }
  expect((yield* readAll(log)).map(({ topic }) => topic)).toEqual(["/first", "/second"])
})
