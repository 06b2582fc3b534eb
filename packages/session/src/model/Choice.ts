import type { RetryPolicy } from "@evabus/scheduler"
import type { Opening } from "../run/WaitingTurns.ts"
import type { Model } from "./Model.ts"
import type { Caller, Hold, Providers } from "./Providers.ts"

/** One of the agent's models, as a step would call it. */
export interface Choice {
  readonly index: number
  readonly model: Model
  readonly caller: Caller
}

/** All about a step that decides which model it may call. Steps for which it is the same wait in one line. */
export interface Standing {
  readonly first: number
  readonly spent: ReadonlyArray<number>
  readonly isChecking: boolean
  readonly isReducing: boolean
  readonly isPatient: boolean
  readonly retry: RetryPolicy
}

/** The model to call now, or else the one to wait for. One that other sessions have found to be down is passed over. */
export const choose = (
  providers: Providers,
  models: ReadonlyArray<Model>,
  { first, spent, isChecking, isReducing, isPatient, retry }: Standing,
): Choice | { readonly model: Model; readonly hold: Hold } => {
  let soonest: { model: Model; hold: Hold } | undefined
  for (let index = first; index < models.length; index++) {
    if (index > first && spent.includes(index)) continue
    const model = models[index]!
    const caller = { retry, isPatient, isFallback: index > 0, isChecking }
    const hold = providers.hold(model, caller)
    if (!hold) return { index, model, caller }
    if (!soonest || !hold.down || hold.until < soonest.hold.until) soonest = { model, hold }
    // A check and a reduction are about one model.
    if (!hold.down || isChecking || isReducing) break
  }
  return soonest!
}

/** With a round every 100 ms, a provider that has just come back gets 100 more turns a second. */
const TURNS_PER_ROUND = 10

/** How many steps of this standing can go on: none during a pause, and one when its probe is due. */
export const openingFor = (providers: Providers, models: ReadonlyArray<Model>, standing: Standing) => (): Opening => {
  const choice = choose(providers, models, standing)
  if ("hold" in choice && choice.hold.reason !== "rate") return { room: 0, changesAt: choice.hold.until }
  return { room: "caller" in choice && providers.isProbe(choice.model, choice.caller) ? 1 : TURNS_PER_ROUND }
}
