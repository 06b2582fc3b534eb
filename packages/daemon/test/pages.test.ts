import { expect, test } from "vitest"
import { json, serve } from "./harness.ts"

test.each(["application/x-ndjson", "text/event-stream"])(
  "a stream of %s takes tens of kilobytes from the log at a time, and misses nothing",
  async (accept) => {
    const { eva, url } = await serve()
    const events = Array.from({ length: 6000 }, (_, n) => ({
      topic: "/a",
      payload: "x".repeat(n % 1000 < 50 ? 9000 : 9),
    }))
    await eva.publish(events)
    const response = await eva.fetch(new Request(`${url}/v1/events?follow=false`, { headers: { ...json, accept } }))
    const pieces = await Array.fromAsync(response.body!)
    expect(Math.max(...pieces.map(({ length }) => length))).toBeLessThan(64 * 1024)
    expect(pieces.length).toBeLessThan(200)
    const seqs = Array.from(String(Buffer.concat(pieces)).matchAll(/"seq":(\d+)/gu), ([, seq]) => Number(seq))
    expect(seqs).toEqual(events.map((_, index) => index + 1))
  },
)
