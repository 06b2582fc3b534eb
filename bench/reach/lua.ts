import { join } from "node:path"
import { createRuntime, defineActor, loadLuaActor } from "evabus"
import type { Job, Step } from "../harness/Job.ts"
import { measureCalls, outputOf } from "./Calls.ts"

const CALLS = 4000
const KEYS = 64

const SCRIPT = `
actor = { state = { count = 0 } }
function on_event(event, ctx)
  ctx.state.count = ctx.state.count + 1
  ctx.emit("/counted", ctx.state)
  return event.payload
end`

const measure = async (job: Job, counter: Awaited<ReturnType<typeof loadLuaActor>>): Promise<void> => {
  await using eva = await createRuntime({ data: join(job.dir, ".eva"), actors: { counter } })
  await measureCalls(job, CALLS, (n) => outputOf(eva, { target: { agent: "counter" }, key: `k${n % KEYS}`, input: n }))
}

export const lua: Step = async (job) => measure(job, await loadLuaActor(SCRIPT))

export const typeScript: Step = (job) =>
  measure(
    job,
    defineActor({
      state: { count: 0 },
      handle(event, ctx) {
        ctx.state.count++
        ctx.emit("/counted", ctx.state)
        return event.payload
      },
    }),
  )
