import { it } from "@effect/vitest"
import { layerSqliteInMemory } from "@evabus/adapter-sqlite"
import { EvaError, parseTopic } from "@evabus/core"
import { Database, type Draft, type Entry, EventLog, type KeyValue, type Log, LullMillis } from "@evabus/eventbus"
import * as Arbitrary from "effect/Arbitrary"
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Layer from "effect/Layer"
import * as Logger from "effect/Logger"
import * as Random from "effect/Random"
import * as Schema from "effect/Schema"
import * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"

/** Set EVA_TEST_SEED to try other cases. */
const SEED = process.env["EVA_TEST_SEED"] ?? 1

/** A test that `check` passes for `runs` generated cases, each on a new store. A failure shows the smallest case found. */
export const property = <A>(
  name: string,
  runs: number,
  cases: Arbitrary.Arbitrary<A>,
  check: (value: A) => Effect.gen.Return<void, unknown, Scope.Scope | Database>,
): void =>
  it.effect.prop(
    name,
    { value: cases },
    ({ value }) =>
      Effect.gen(() => check(value)).pipe(
        Effect.scoped,
        Effect.provide([layerSqliteInMemory, Logger.layer([])], { local: true }),
        Random.withSeed(SEED),
      ),
    { arbitrary: { seed: SEED, runs, size: 100 } },
  )

export const upTo = (maximum: number): Arbitrary.Arbitrary<number> =>
  Arbitrary.schema(Schema.Literals(Array.from({ length: maximum + 1 }, (_, index) => index)))

/** One of `values`. Repeat a value to make it more likely. */
export const oneOf = <const Values extends ReadonlyArray<unknown>>(
  ...values: Values
): Arbitrary.Arbitrary<Values[number]> => Arbitrary.map(upTo(values.length - 1), (index) => values[index])

export const listOf = <A>(item: Arbitrary.Arbitrary<A>, maxLength: number): Arbitrary.Arbitrary<Array<A>> =>
  Arbitrary.array(item, { maxLength })

export const draft = (topic: string, payload: unknown, more?: Partial<Draft>): Draft => ({
  topic: parseTopic(topic),
  json: JSON.stringify(payload),
  source: "eva",
  hops: 0,
  ...more,
})

export const readAll = (log: Log): Effect.Effect<Array<Entry>, EvaError> =>
  Stream.runCollect(log.followers.stream(0, {}, false))

export const nextTurn: Effect.Effect<void> = Effect.callback((resume) => void setImmediate(resume, Effect.void))

/** A commit reports an error, and is `lost` or has `landed`. With a crash, the process writes nothing after that. */
export type Fault = "lost" | "landed" | "lost in a crash" | "landed in a crash" | "failed read"

const ioError = new EvaError({ kind: "unavailable", message: "I/O error" })
const crashed = new EvaError({ kind: "internal", message: "The process has died." })

/** One process's use of the store, from its start until `stop`. */
export interface Process<Services> {
  readonly log: Log
  readonly services: Context.Context<Services>
  readonly scope: Scope.Scope
  /** Strikes the next commit, or the next read. */
  fault: Fault | undefined
  isDead: boolean
  /** Set when a read has failed, which its caller tries again only after a pause. */
  readFailed: boolean
  readonly stop: Effect.Effect<void>
}

/** Opens the log on the test's store, with the layer `above` it. The log tries a failed commit again without waiting. */
export const startProcess = Effect.fnUntraced(function* <Services>(
  above: Layer.Layer<Services, EvaError, EventLog | KeyValue>,
): Effect.fn.Return<Process<Services | EventLog | KeyValue>, EvaError, Scope.Scope | Database> {
  const store = yield* Database
  const state: Pick<Process<never>, "fault" | "isDead" | "readFailed"> = {
    fault: undefined,
    isDead: false,
    readFailed: false,
  }
  const faulty: Database["Service"] = {
    ...store,
    rows: (sql, parameters) =>
      Effect.suspend(() => {
        if (state.isDead) return Effect.fail(crashed)
        if (state.fault !== "failed read" || !sql.startsWith("SELECT")) return store.rows(sql, parameters)
        state.fault = undefined
        state.readFailed = true
        return Effect.fail(ioError)
      }),
    transaction: (work) =>
      Effect.suspend(() => {
        const { fault } = state
        if (state.isDead) return Effect.fail(crashed)
        if (!fault || fault === "failed read") return store.transaction(work)
        state.fault = undefined
        const fail = Effect.suspend(() => {
          state.isDead ||= fault.endsWith("crash")
          return Effect.fail(state.isDead ? crashed : ioError)
        })
        return fault.startsWith("landed")
          ? Effect.andThen(store.transaction(work), fail)
          : store.transaction(Effect.andThen(work, fail))
      }),
  }
  const clock: Clock.Clock = Object.setPrototypeOf({ sleep: () => nextTurn }, yield* Clock.Clock)
  const ports = Context.make(Database, faulty).pipe(Context.add(LullMillis, 0), Context.add(Clock.Clock, clock))
  const layer = Layer.provideMerge(above, Layer.provide(EventLog.layer, Layer.succeedContext(ports)))
  const scope = yield* Scope.fork(yield* Effect.scope)
  const services = yield* Layer.buildWithScope(Layer.fresh(layer), scope)
  const stop = Scope.close(scope, Exit.void)
  return Object.assign(state, { log: Context.get(services, EventLog), services, scope, stop })
})
