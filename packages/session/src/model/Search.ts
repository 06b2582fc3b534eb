import { EvaError, toUsd } from "@evabus/core"
import { boundsOf } from "../budget/Bounds.ts"
import { chargeFor } from "../budget/Charge.ts"
import { waitForBudget } from "../budget/Waiting.ts"
import type { Suspended, Work } from "../run/Work.ts"
import { textTokens, userText } from "./History.ts"
import type { SearchWith } from "./Model.ts"
import { parseReply } from "./Reply.ts"

const unpaid = new WeakMap<object, (callId: string) => Suspended>()

/** If this is the error of a search that a budget could not pay for, records the turn's wait for that budget and gives it. */
export const waitAfter = (error: unknown, callId: string): Suspended | undefined =>
  error instanceof Object ? unpaid.get(error)?.(callId) : undefined

/** A search that a budget cannot pay for fails. If that ends a tool which may run again, the turn waits and then runs it. */
export const searchWith =
  (work: Work, signal: AbortSignal): SearchWith =>
  async (model, system, query) => {
    const { id, spec } = work.live
    const { budgets, providerOptions, delivery } = spec
    const asked = { messages: [userText(query)], tools: [], webSearch: true }
    const charge = chargeFor(work, model)
    const outline = { ...asked, instructions: [system], tokens: textTokens(system + query) }
    const shortfall = budgets.length > 0 ? await charge.reserve(budgets, boundsOf(model, outline)) : undefined
    if (shortfall) {
      const message = `A search may cost ${toUsd(shortfall.needs)} US dollars, and the budget has less left. Go on without it.`
      const error = new EvaError({ kind: "resource_exhausted", retryable: false, message })
      unpaid.set(error, (callId) => waitForBudget(work, model, shortfall, callId))
      throw error
    }
    const { maxOutputTokens } = charge
    const request = { system, ...asked, providerOptions, cacheKey: id, ...(maxOutputTokens && { maxOutputTokens }) }
    let hasSpoken = false
    const onDelta = (_: string, text: string): void => void (hasSpoken ||= Boolean(text))
    try {
      const reply = await work.providers.generate(model, delivery.retry, signal, () => {
        signal.throwIfAborted()
        charge.send()
        return model.generate(request, { signal, onDelta })
      })
      const { usage, searches = 1 } = parseReply(model.id, reply)
      return { ...reply, usage: charge.settle(usage, searches) }
    } catch (error) {
      if (!signal.aborted) charge.fail(EvaError.from(error), hasSpoken)
      throw error
    } finally {
      charge.end()
    }
  }
