import { defineWorkflow, EvaError } from "evabus"
import { Decided, Finding, Fired, Healthy } from "../lib/topics.ts"

/** Ends the run with its steps undone, and with no retry. */
const giveUp = (message: string): EvaError => new EvaError({ kind: "cancelled", message })

export default defineWorkflow({
  on: Fired,
  waitsFor: [Decided, Healthy],
  batch: { quiet: "10 seconds", wait: "1 minute" }, // A storm of alerts is one incident.
  overlap: "skip", // A service has one incident at a time.
  rate: { limit: 30, per: "1 minute", by: "tenant" },
  async runBatch(alerts, ctx) {
    const { deploy, ask } = ctx.services.of(ctx.tenant)
    const { service } = alerts[0]!.payload
    const input = { service, alerts: alerts.map(({ payload }) => payload.summary) }
    const request = { target: { agent: "investigator" }, input, key: ctx.runId, name: "cause" }
    const { cause, from, to } = Finding.parse(await ctx.invoke({ ...request, timeoutMs: 15 * 60_000 }))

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
