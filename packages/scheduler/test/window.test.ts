import type { Delivery } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { expect, vi } from "vitest"
import { draft, property, upTo } from "../../eventbus/test/Harness.ts"
import { release, startNode, stopNode, subscriber } from "./Harness.ts"

const EVENTS = 40
const CHARACTERS = 1_000_000
/** The loader stops at three windows of 8 million characters. */
const MOST_IN_MEMORY = 25

property("large unordered events are loaded no further than the window, and start in order", 1, upTo(0), function* () {
  const running: Array<Delivery> = []
  // With a priority, every event that waits has a row.
  const worker = subscriber({
    ordered: false,
    concurrency: { limit: 1 },
    priority: () => 0,
    run: (delivery) => void running.push(delivery),
    whenStopped: () => release(running.splice(0)),
  })
  const first = yield* startNode(() => Effect.succeed([worker]))
  const large = draft("/in", "x".repeat(CHARACTERS))
  yield* first.log.append(Array.from({ length: EVENTS }, () => large))
  yield* first.settle
  yield* stopNode(first, "restart")

  const loaded = new Set<number>()
  const node = yield* startNode(({ log: { reader } }) => {
    const { at } = reader
    vi.spyOn(reader, "at").mockImplementation((seqs) =>
      Effect.tap(at(seqs), (entries) => Effect.sync(() => entries.forEach(({ seq }) => loaded.add(seq)))),
    )
    return Effect.succeed([worker])
  })
  for (let done = 0; done < EVENTS; done++) {
    yield* node.settle
    expect(loaded.size - done).toBeLessThanOrEqual(MOST_IN_MEMORY)
    expect(running.map(({ entry }) => entry.seq)).toEqual([done + 1])
    running.pop()!.end({ _tag: "Complete" })
  }
})
