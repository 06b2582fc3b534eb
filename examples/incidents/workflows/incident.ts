import { defineWorkflow, EvaError } from "evabus"
import { Decided, Finding, Fired, Healthy } from "../lib/topics.ts"

/** Ends the run with its steps undone, and with no retry. */
const giveUp = (message: string): EvaError => new EvaError({ kind: "cancelled", message })

export default defineWorkflow({
  on: Fired,
  waitsFor: [Decided, Healthy],
  overlap: "skip", // A service has one incident at a time.
  async run({ payload: alert }, ctx) {
    const { deploy, ask } = ctx.services
    const { service } = alert
    const answer = await ctx.invoke({ target: { agent: "investigator" }, input: alert, key: ctx.runId, name: "cause" })
    const { cause, from, to } = Finding.parse(answer)

    const question = `${service}: ${cause} Roll back from ${from} to ${to}?`
    await ctx.step("ask", () => ask(ctx.runId, question), { idempotent: true })
    const decision = await ctx.waitFor("approval", Decided, { where: { run: ctx.runId }, timeout: "30 minutes" })
    if (!decision) throw giveUp("Nobody answered in 30 minutes.")
    if (!decision.payload.approved) throw giveUp(`${decision.source} refused the rollback.`)

    await ctx.step("roll back", ({ idempotencyKey }) => deploy(service, to, idempotencyKey), {
      idempotent: true,
      undo: (_, { idempotencyKey }) => deploy(service, from, idempotencyKey),
    })
    const healthy = await ctx.waitFor("recovery", Healthy, { where: { version: to }, timeout: "10 minutes" })
    if (!healthy) throw giveUp(`It was not healthy 10 minutes after the rollback to ${to}.`)
    return { version: to, approvedBy: decision.source }
  },
})
