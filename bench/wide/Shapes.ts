import assert from "node:assert/strict"
import type { Event } from "evabus"
import { inParallel } from "../harness/Measure.ts"
import type { Round, Shape } from "./Shape.ts"

const SPREAD_EVENTS = 20_000
const HEAVY_EVENTS = 200
const CALLS_AT_ONCE = 64
/** Visits every key, in an order that no index favours. */
const KEY_STRIDE = 7919

/** A string that takes `bytes` as JSON. */
const textOf = (bytes: number): string => "x".repeat(bytes - 2)

const texts = ({ driver, counted, timed }: Round, events: number, bytes: number): Promise<void> => {
  const payload = textOf(bytes)
  return timed(() =>
    driver.publish(events, () => ({ topic: "/text", payload })).then(() => counted(events * payload.length)),
  )
}

/** Reads `count` events, whose payloads must add up to `sum`. */
const read = async (stream: AsyncIterator<Event>, count: number, sum: number): Promise<void> => {
  let left = sum
  for (let n = 0; n < count; n++) left -= (await stream.next()).value.payload
  assert.equal(left, 0)
}

export const shapes: Record<string, Shape> = {
  tiny: {
    title: "100,000 payloads of 10 bytes",
    size: 100_000,
    run: (round) => texts(round, round.size, 10),
  },
  huge: {
    title: "200 payloads of 1 MiB",
    size: 2 ** 20,
    run: (round) => texts(round, HEAVY_EVENTS, round.size),
  },
  keys: {
    title: "100,000 keys with state, two events each",
    size: 100_000,
    run: ({ driver, size, name, counted, timed }) =>
      timed(async () => {
        await driver.publish(2 * size, (n) => ({ topic: "/keyed", key: `${name}${(n * KEY_STRIDE) % size}` }))
        await counted(size)
      }),
  },
  "one-key": {
    title: "20,000 events on one key, whose handler awaits",
    size: 20_000,
    run: ({ driver, size, counted, timed }) =>
      timed(() => driver.publish(size, () => ({ topic: "/awaiting" })).then(() => counted(size))),
  },
  subscriptions: {
    title: "1,000 subscriptions that share 20,000 events",
    size: 1000,
    hasListeners: true,
    run: ({ driver, size, counted, timed }) =>
      timed(() =>
        driver.publish(SPREAD_EVENTS, (n) => ({ topic: `/one/${n % size}` })).then(() => counted(SPREAD_EVENTS)),
      ),
  },
  "fan-out": {
    title: "1,000 subscriptions that each get 200 events",
    size: 1000,
    hasListeners: true,
    run: ({ driver, size, counted, timed }) =>
      timed(() => driver.publish(HEAVY_EVENTS, () => ({ topic: "/all" })).then(() => counted(HEAVY_EVENTS * size))),
  },
  streams: {
    title: "1,000 open streams that share 20,000 events",
    size: 1000,
    async run({ driver, size, name, after, timed }) {
      const eventOf = (n: number) => ({ topic: `/${name}/${n % size}/x`, payload: n % size })
      const streams = Array.from({ length: size }, (_, n) =>
        driver.follow({ pattern: `/${name}/${n}/*`, after }, n === 0)[Symbol.asyncIterator](),
      )
      const deliver = (each: number) =>
        Promise.all([driver.publish(each * size, eventOf), ...streams.map((stream, n) => read(stream, each, each * n))])
      // A stream that has had an event is open.
      await deliver(1)
      await timed(() =>
        deliver(SPREAD_EVENTS / size).then(() => Promise.all(streams.map(async (stream) => stream.return?.()))),
      )
    },
  },
  reading: {
    title: "100,000 stored events, read by one stream",
    size: 100_000,
    async run({ driver, size, name, after, timed }) {
      await driver.publish(size, (n) => ({ topic: `/${name}`, payload: n }))
      const stream = driver.follow({ pattern: `/${name}`, after }, true)[Symbol.asyncIterator]()
      await timed(() => read(stream, size, (size * (size - 1)) / 2).then(() => stream.return?.()))
    },
  },
  timers: {
    title: "100,000 timers, set and fired",
    size: 100_000,
    run: ({ driver, size, name, counted, timed }) =>
      timed(() => driver.publish(size, (n) => ({ topic: "/timed", key: `${name}${n}` })).then(() => counted(size))),
  },
  invocations: {
    title: "10,000 invocations, 64 at once",
    size: 10_000,
    run: ({ driver, size, name, timed }) =>
      timed(() =>
        inParallel(CALLS_AT_ONCE, size, async (n) => {
          const response = await driver.invoke(
            { target: { agent: "echo" }, key: `${name}${n}`, input: n },
            n === size - 1,
          )
          assert.partialDeepStrictEqual(response, { output: n })
        }),
      ),
  },
  session: {
    title: "1,000 turns of one session",
    size: 1000,
    async run({ driver, size, timed }) {
      const session = await driver.newSession()
      await timed(() =>
        inParallel(1, size, async (n) => assert.equal(await session.send(`Turn ${n}`, n === size - 1), `Turn ${n}`)),
      )
    },
  },
}
