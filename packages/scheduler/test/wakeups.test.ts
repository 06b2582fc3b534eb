import { parseTopic } from "@evabus/core"
import { erase } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { expect } from "vitest"
import { draft, oneOf, property, readAll } from "../../eventbus/test/Harness.ts"
import { startNode, stopNode, subscriber } from "./Harness.ts"

const SIGNAL = parseTopic("/signal")

property(
  "after a restart a suspended run is woken, once, if an event that it may have awaited was erased",
  10,
  oneOf("erased", "never stored"),
  function* (signal) {
    let runs = 0
    const start = startNode(({ log }) =>
      Effect.succeed([
        subscriber({
          run(delivery) {
            runs++
            delivery.end({ _tag: "Suspend", wake: { event: { topic: SIGNAL, key: "k", after: log.writer.head } } })
          },
        }),
      ]),
    )
    const first = yield* start
    yield* first.log.append([draft("/in", null, { key: "k" })])
    yield* first.settle
    yield* stopNode(first, "restart")

    const without = yield* startNode(() => Effect.succeed([]))
    const topics = signal === "erased" ? [SIGNAL, "/other"] : ["/other"]
    yield* without.log.append(topics.map((topic) => draft(topic, null, { key: "k" })))
    const signals = (yield* readAll(without.log)).filter(({ topic }) => topic === SIGNAL)
    yield* erase(without.log, signals)
    yield* stopNode(without, "restart")

    yield* (yield* start).settle
    expect(runs).toBe(signal === "erased" ? 2 : 1)
  },
)
