import assert from "node:assert/strict"
import { channel } from "node:diagnostics_channel"
import type { Job } from "../harness/Job.ts"
import { inParallel, median, millisOf } from "../harness/Measure.ts"

export const PUBLISHERS = 256
export const TOPICS = 64
export const KEYS = 10_000
const PAYLOAD_BYTES = 200

const FULL_EVENTS = { warmUp: 30_000, together: 200_000, alone: 2000 }
const QUICK_EVENTS = { warmUp: 100, together: 1000, alone: 50 }

export type Sizes = typeof FULL_EVENTS

export type Payload = { readonly n: number; readonly customer: string; readonly cents: number; readonly note: string }

const note = "x".repeat(PAYLOAD_BYTES - JSON.stringify({ n: 10_000, customer: "c-1000", cents: 1250, note: "" }).length)

export const keyOf = (n: number): string => `c-${n % KEYS}`

export const payloadOf = (n: number): Payload => ({ n, customer: keyOf(n), cents: 1250, note })

/** What a consumer has seen. The sum of the events' numbers shows a loss that a duplicate would hide from the count. */
export type Tally = { count: number; sum: number }

export const tallyOf = (events: number): Tally => ({ count: events, sum: (events * (events - 1)) / 2 })

/** A consumer in this process says here that it has an event. */
const handled = channel("bench.handled")

export const add = (tally: Tally, payload: Payload): void => {
  tally.count++
  tally.sum += payload.n
  handled.publish(undefined)
}

export interface Bus {
  /** Whether to time events from publish to handler, which takes a consumer in this process. */
  readonly timesDelivery?: boolean
  /** Publishes event number `n` and waits for its receipt. */
  publish(n: number): Promise<unknown>
  /** Waits until the first `events` are handled and the broker holds their acknowledgements. */
  settle(events: number): Promise<Tally>
}

/** Runs the workload, and gives the number of events that it published. */
export const measure = async (job: Job, bus: Bus, full: Sizes = FULL_EVENTS): Promise<number> => {
  const sizes = job.quick ? QUICK_EVENTS : full
  let published = 0
  const rate = async (publishers: number, events: number): Promise<number> => {
    const millis = await millisOf(async () => {
      await inParallel(publishers, events, () => bus.publish(published++))
      assert.deepEqual(await bus.settle(published), tallyOf(published))
    })
    return events / (millis / 1000)
  }
  await rate(PUBLISHERS, sizes.warmUp)
  job.record("eventsPerSecond", await rate(PUBLISHERS, sizes.together))
  job.record("aloneEventsPerSecond", await rate(1, sizes.alone))
  if (!bus.timesDelivery) return published

  let arrival = Promise.withResolvers<number>()
  handled.subscribe(() => arrival.resolve(performance.now()))
  const delays: Array<number> = []
  await inParallel(1, sizes.alone, async () => {
    arrival = Promise.withResolvers()
    const start = performance.now()
    const [end] = await Promise.all([arrival.promise, bus.publish(published++)])
    delays.push(end - start)
  })
  assert.deepEqual(await bus.settle(published), tallyOf(published))
  job.record("deliveryMillis", median(delays))
  return published
}
