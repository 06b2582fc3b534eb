import { expect, test } from "vitest"
import { setUp } from "./kit.ts"

test.each(["k", ""])(
  "skip drops the events of key %j that came during a run, though they had no place until it ended",
  async (key) => {
    const gate = Promise.withResolvers<void>()
    const { eva, go, get } = await setUp(
      (_, ctx) => ctx.step("work", () => gate.promise),
      { overlap: "skip", concurrency: 1 },
      { patience: 10 },
    )
    const ids = [await go(1, key), await go(2, key), await go(3, key)]
    gate.resolve()
    await eva.settle()
    ids.push(await go(4, key))
    const statuses = await Promise.all(ids.map(async (id) => (await get(id)).status))
    expect(statuses).toEqual(["completed", "skipped", "skipped", "completed"])
  },
)
