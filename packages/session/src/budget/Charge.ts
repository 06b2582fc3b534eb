import { type EvaError, invalid, toNanos, toUsd, type Usage } from "@evabus/core"
import type { Model } from "../model/Model.ts"
import type { WaitingTurns } from "../run/WaitingTurns.ts"
import type { Work } from "../run/Work.ts"
import { topOf } from "../tools/Subagents.ts"
import { type Account, leftOf, lineOf } from "./Accounts.ts"
import type { Bounds } from "./Bounds.ts"
import type { Ledger } from "./Ledger.ts"
import { costOf, priceAt, pricesOf, quoteOf, tokensFor } from "./Prices.ts"
import type { BudgetRule } from "./Rules.ts"
import { subjectOf } from "./Tables.ts"

/** Whose call it is. A subagent's calls are its own in reports, and those of the topmost session under a budget. */
interface Payer {
  readonly tenant: string | undefined
  readonly agent: string
  readonly top: { readonly sessionId: string; readonly agent: string }
}

/** A budget has too little left. The amounts are the least that the call needs, and the most that it would reserve. */
export interface Shortfall {
  readonly account: Account
  readonly needs: number
  readonly wants: number
}

interface Reservation {
  readonly nanos: number
  readonly periods: ReadonlyArray<readonly [Account, period: number]>
}

/** The money of one model call. Call `end` however the call ends. */
export class Charge {
  /** Set by a reservation. The request must carry it. */
  maxOutputTokens: number | undefined
  /** Whether the call would have a higher limit without the budget. */
  isLowered = false
  readonly #ledger: Ledger
  readonly #waiting: WaitingTurns
  readonly #payer: Payer
  readonly #model: Model
  readonly #time: number
  #reservation: Reservation | undefined
  #mayBeBilled = false

  constructor(services: { ledger: Ledger; waitingTurns: WaitingTurns }, payer: Payer, model: Model, time: number) {
    this.#ledger = services.ledger
    this.#waiting = services.waitingTurns
    this.#payer = payer
    this.#model = model
    this.#time = time
  }

  /** Counts the most that the call can cost as spent, in all of the budgets or in none. It is synced when this resolves. */
  async reserve(rules: ReadonlyArray<BudgetRule>, bounds: Bounds, cutOffAt = 0): Promise<Shortfall | undefined> {
    const [time, { tenant, agent, top }] = [this.#time, this.#payer]
    const names = { tenant, agent: top.agent, session: top.sessionId }
    const accounts = rules.map((rule) => ({ rule, subject: subjectOf(rule.by, rule.by && names[rule.by]) }))
    const prices = pricesOf(this.#model, bounds.input, time)
    if (!prices) throw invalid(`A budget covers ${this.#model.id}, which gave no price for this call.`)
    const quote = quoteOf(prices, bounds.input, bounds.searches)

    let outcome!: Shortfall | (Reservation & { readonly tokens: number })
    await this.#ledger.commit({
      accounts,
      apply: (balances) => {
        const all = accounts.map((account) => ({ account, balance: balances.at(account, time) }))
        // After a cut-off the call waits for twice the room, or for all that a period has if that is less.
        const whole = Math.min(
          ...all.map(({ account, balance }) => tokensFor(quote, account.rule.nanos + balance.raised)),
        )
        const least = cutOffAt > 0 ? Math.min(bounds.least, Math.max(whole, cutOffAt + 1)) : bounds.least
        const rooms = all.map(({ account, balance }) => tokensFor(quote, leftOf(account, balance)))
        const tokens = Math.min(bounds.most, ...rooms)
        // A call that costs nothing passes no budget.
        if (tokens < least && priceAt(quote, least) > 0) {
          const account = accounts[rooms.indexOf(tokens)]!
          outcome = { account, needs: priceAt(quote, least), wants: priceAt(quote, bounds.most) }
          return undefined
        }
        const granted = Math.max(tokens, quote.perToken === 0 ? bounds.most : least)
        const nanos = priceAt(quote, granted)
        for (const { account, balance } of all) balances.set(account, { ...balance, spent: balance.spent + nanos })
        outcome = { tokens: granted, nanos, periods: all.map(({ account, balance }) => [account, balance.period]) }
        return { time, tenant, agent, model: this.#model.id, reserved: nanos }
      },
    })
    if ("account" in outcome) return outcome
    this.#reservation = outcome
    if (quote.perToken === 0) return undefined
    this.maxOutputTokens = outcome.tokens
    this.isLowered = outcome.tokens < bounds.ceiling
    return undefined
  }

  /** Says that the request goes out now. Without a result after this, the reservation stays as spent. */
  send(): void {
    this.#mayBeBilled = true
  }

  /** Says that the call has failed. A provider that only refused it, or could not be reached, bills nothing. */
  fail({ kind, providerCode, context }: EvaError, hasSpoken: boolean): void {
    const wasAtWork = kind === "timeout" || kind === "cancelled" || context?.["badReply"] === true
    this.#mayBeBilled &&= hasSpoken || wasAtWork || providerCode === "malformed_reply"
  }

  /** Puts what the call cost in place of its reservation, and gives its usage with that cost. */
  settle(usage: Usage, searches = 0): Usage {
    const prices = pricesOf(this.#model, usage.input, this.#time)
    const nanos = usage.usd === undefined ? prices && costOf(prices, usage, searches) : toNanos(usage.usd)
    this.#post(usage, nanos)
    return nanos ? { ...usage, usd: toUsd(nanos) } : usage
  }

  end(): void {
    if (this.#reservation && !this.#mayBeBilled) this.#post(undefined, 0)
  }

  #post(usage: Usage | undefined, cost: number | undefined): void {
    const { nanos: reserved = 0, periods = [] } = this.#reservation ?? {}
    const [{ tenant, agent }, nanos] = [this.#payer, cost ?? (reserved || undefined)]
    const addition = { time: this.#time, tenant, agent, model: this.#model.id, usage, nanos, reserved: 0 - reserved }
    this.#reservation = undefined
    this.#ledger.post({
      accounts: periods.map(([account]) => account),
      apply(balances) {
        for (const [account, period] of periods) balances.adjust(account, period, (nanos ?? 0) - reserved)
        return addition
      },
    })
    for (const [account] of periods) this.#waiting.look(lineOf(account))
  }
}

/** The charge for a call that a session makes now. */
export const chargeFor = (work: Work, model: Model): Charge => {
  const { agent, state, executor } = work.live
  return new Charge(work, { tenant: state.tenant, agent, top: topOf(work.live) }, model, executor.now())
}
