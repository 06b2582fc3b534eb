import { isDeepStrictEqual } from "node:util"
import { toUsd } from "@evabus/core"
import type { Model } from "../model/Model.ts"
import type { Suspended, Work } from "../run/Work.ts"
import { lineOf } from "./Accounts.ts"
import type { Shortfall } from "./Charge.ts"

/** A wait for a budget has no end of its own, since giving up would lose the work that the turn has paid for. */
export const waitForBudget = (
  { live, report }: Work,
  { id }: Model,
  { account, needs, wants }: Shortfall,
  callId?: string,
): Suspended => {
  const [{ by, per, nanos }, now] = [account.rule, live.executor.now()]
  const { end } = account.rule.periodAt(now)
  const resets = end !== undefined && { per, ...(needs <= nanos && { resetsAt: end }) }
  const budget = { ...(by && { by }), ...resets, needsUsd: toUsd(needs) }
  const { waiting } = live.state.turn!
  const since = waiting?.budget ? waiting.since : now
  if (callId !== undefined || !isDeepStrictEqual(waiting?.budget, budget))
    report({
      _tag: "Progress",
      fact: {
        type: "model.waiting",
        data: { model: id, reason: "budget", budget, since, ...(callId !== undefined && { callId }) },
      },
    })
  return { reason: "budget", ticket: { line: lineOf(account), place: Math.floor(since), needs, wants } }
}
