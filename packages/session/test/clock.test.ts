import { unavailable } from "@evabus/core"
import { Executor } from "@evabus/scheduler"
import * as Context from "effect/Context"
import { expect } from "vitest"
import { property, upTo } from "../../eventbus/test/Harness.ts"
import { RETRY, TICK_MILLIS } from "../../scheduler/test/Harness.ts"
import { startAhead } from "../../scheduler/test/SkewedClock.ts"
import type { Model } from "../src/model/Model.ts"
import { Providers } from "../src/model/Providers.ts"
import { supervised } from "../src/run/Work.ts"

const never = (): Promise<never> => new Promise(() => {})

property("a provider's pause lasts no longer if the clock is set back", 1, upTo(0), function* () {
  const { node, setBack } = yield* startAhead([])
  const executor = Context.get(node.services, Executor)
  const providers = new Providers(node.log, executor, () => 1, [])
  const model: Model = { id: "test/model", contextWindowTokens: 1000, generate: never }
  const caller = { retry: RETRY, isPatient: true, isFallback: false, isChecking: false }

  providers.admit(model, caller)!.failed({ _tag: "Throttled", error: unavailable("Slow down.") }, executor.now())
  setBack()
  expect(providers.hold(model, caller)).toMatchObject({ until: executor.now() + RETRY.delayMillis })
  yield* node.advance(RETRY.delayMillis / TICK_MILLIS)
  expect(providers.hold(model, caller)).toBeUndefined()
})

property("a call that has gone silent still times out if the clock is set back", 1, upTo(0), function* () {
  const { node, setBack } = yield* startAhead([])
  const executor = Context.get(node.services, Executor)
  let [heardAt, hasTimedOut] = [executor.now(), false]
  const limit = { deadline: () => heardAt + 10 * TICK_MILLIS, error: () => new Error("Silent.") }
  supervised(executor, new AbortController().signal, limit, never).catch(() => (hasTimedOut = true))

  yield* node.advance(5)
  heardAt = executor.now()
  setBack()
  yield* node.advance(9)
  expect(hasTimedOut).toBe(false)
  yield* node.advance(11)
  expect(hasTimedOut).toBe(true)
})
