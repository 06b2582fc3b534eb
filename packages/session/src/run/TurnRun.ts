import { requestFor, responseEventId } from "@evabus/agent-runtime"
import { childOf, EvaError, isEvaError, type UserMessage } from "@evabus/core"
import type { Change } from "@evabus/eventbus"
import type { Delivery, RunResult } from "@evabus/scheduler"
import { type Command, commandsOf, type Input, takeable } from "../machine/Inputs.ts"
import { callModel } from "../model/ModelStep.ts"
import { resumeTopic, wakeDraft, wakeTopic } from "../Records.ts"
import { judgeCalls, runTool } from "../tools/ToolCalls.ts"
import type { Live } from "./Live.ts"
import type { ModelServices, Outcome, Suspended, ToolServices, Work } from "./Work.ts"

const superseded = new EvaError({ kind: "cancelled", message: "The turn was cancelled." })
const stopping = new EvaError({ kind: "unavailable", message: "The runtime is stopping." })

const perform = (work: Work, command: Command): Promise<Outcome | Suspended | undefined> => {
  if (command._tag === "RunTool") return runTool(work, command.callId)
  if (command._tag === "Judge") return judgeCalls(work)
  if (command._tag === "CallModel") return callModel(work)
  return work.takeMessages().then(() => undefined)
}

/**
 * One delivery of the turns subscription. It starts a session's next turn, or goes on with the one under way, and ends
 * when that turn ends or parks. So the scheduler's limits, fairness and crash recovery apply to each turn.
 */
export class TurnRun {
  readonly #live: Live
  readonly #delivery: Delivery
  readonly #toolServices: ToolServices
  readonly #models: ModelServices
  /** The number of the turn that this delivery runs. */
  #turn = 0
  readonly #running = new Map<string, AbortController>()
  /** The commands that have to wait. The turn is suspended once no other runs. */
  readonly #waiting = new Map<string, Suspended>()
  readonly #draining = new AbortController()
  readonly #watched = new Map<UserMessage, () => void>()
  readonly #cancelled = new Set<UserMessage>()
  #placeBack: Promise<void> = Promise.resolve()
  readonly #ended = Promise.withResolvers<void>()

  constructor(live: Live, delivery: Delivery, toolServices: ToolServices, models: ModelServices) {
    this.#models = models
    this.#toolServices = toolServices
    this.#live = live
    this.#delivery = delivery
  }

  async start(wasMessaged: boolean): Promise<void> {
    const { turn, turns } = this.#live.state
    this.#turn = turn ? turns : turns + 1
    // A caller may have cancelled while the turn was parked, and then nothing of it may start.
    if (turn) await this.#watchCallers()
    if (this.#delivery.ended) return
    if (wasMessaged) this.#live.apply({ _tag: "Messaged" })
    this.#live.onChange = () => this.#reconcile()
    this.#reconcile()
    return this.#ended.promise
  }

  /** Lets what is running finish, and starts nothing more. The next process goes on with the turn. */
  drain(): void {
    if (this.#delivery.draining) this.#draining.abort(stopping)
  }

  stop(): void {
    if (this.#delivery.draining) this.#end({ _tag: "Release" })
  }

  stopIfOf(tenant: string): void {
    if (this.#live.tenant === tenant) this.#end({ _tag: "Release" })
  }

  /** Starts and aborts commands, so that those running are the ones that the state calls for. */
  #reconcile(): void {
    if (this.#delivery.ended) return
    const commands = commandsOf(this.#live.state)
    for (const [id, controller] of this.#running) {
      if (commands.some((command) => command.id === id)) continue
      this.#running.delete(id)
      controller.abort(superseded)
    }
    const { turn, turns } = this.#live.state
    if (commands.length === 0 || (!turn && turns >= this.#turn)) return this.#complete()
    // A turn ends on the code that it began on, and begins on the newest.
    if (!turn && !this.#live.generation.isCurrent()) return this.#end({ _tag: "Release" })
    void this.#watchCallers()
    if (this.#draining.signal.aborted) return this.#running.size === 0 ? this.stop() : undefined
    for (const id of this.#waiting.keys()) if (!commands.some((command) => command.id === id)) this.#waiting.delete(id)
    for (const command of commands)
      if (!this.#running.has(command.id) && !this.#waiting.has(command.id)) this.#perform(command)
    if (this.#running.size === 0) this.#suspend(this.#waiting.values().next().value!)
  }

  #complete(): void {
    const [live, { entry }] = [this.#live, this.#delivery]
    const [next] = live.state.turn ? [] : live.state.queue
    // The delivery of the next message has passed if, for example, that message came while a turn was parked.
    const needsWaking = next !== undefined && live.entryOf(next).seq <= entry.seq
    const wake: Change = (commit) => commit.publish(wakeDraft(live, childOf(live.entryOf(next!))))
    this.#end({ _tag: "Complete", change: needsWaking ? wake : undefined })
  }

  /** A cancellation publishes the event too, so the messages behind a turn that waits need not wait out its time. */
  #suspend({ until, reason, ticket }: Suspended): void {
    const { agent, id, log, state } = this.#live
    const event = { topic: ticket ? resumeTopic(agent) : wakeTopic(agent), key: id, after: log.writer.head }
    const turn = { id, agent, key: this.#delivery.key, tenant: state.tenant }
    const change: Change | undefined = ticket && ((commit) => this.#models.waitingTurns.join(commit, turn, ticket))
    this.#end({ _tag: "Suspend", wake: { reason, until, event }, change })
  }

  #perform(command: Command): void {
    const live = this.#live
    const controller = new AbortController()
    this.#running.set(command.id, controller)
    // A result counts only from the run that is still wanted, so a stale one is refused.
    const isCurrent = (): boolean => this.#running.get(command.id) === controller
    const report = (input: Input, extra?: Change): boolean => isCurrent() && live.apply(input, extra)
    const work: Work = {
      live,
      delivery: this.#delivery,
      toolServices: this.#toolServices,
      ...this.#models,
      signal: controller.signal,
      draining: this.#draining.signal,
      report,
      awaitPlace: (placeBack) => void (this.#placeBack = this.#placeBack.then(() => placeBack)),
      takeMessages: () =>
        live.withOrigins(
          () => takeable(live.state, live.spec.turnPolicy),
          () => void report({ _tag: "Take" }),
        ),
    }
    // Begun on a microtask, so that no command reports from inside the change that called for it.
    this.#placeBack
      .then(() => (isCurrent() ? perform(work, command) : undefined))
      .then((outcome) => {
        if (!isCurrent()) return
        this.#running.delete(command.id)
        if (outcome && "reason" in outcome) {
          if (this.#running.size === 0) this.#suspend(outcome)
          else this.#waiting.set(command.id, outcome)
        } else if (!outcome || !live.apply(outcome.input, outcome.extra)) this.#reconcile()
      })
      .catch((error: unknown) => {
        // The model's and the tools' failures are results. What gets here is retried like any handler's.
        if (!controller.signal.aborted) this.#end({ _tag: "Fail", error: EvaError.from(error) })
      })
  }

  /** Cancels the turn once the callers of all its messages have cancelled. One that only stops waiting leaves it to finish. */
  async #watchCallers(): Promise<void> {
    const live = this.#live
    const { responses } = this.#toolServices.invocations
    for (const message of live.state.turn?.inputs ?? []) {
      if (this.#delivery.ended || this.#watched.has(message)) continue
      const origin = live.originOf(message)
      const request = origin && requestFor(live.agent, origin)
      if (!request) return
      const onResponse = (response: { readonly status: string } | undefined): void => {
        if (response?.status !== "cancelled" || this.#delivery.ended) return
        this.#cancelled.add(message)
        if (live.state.turn?.inputs.every((each) => this.#cancelled.has(each))) live.apply({ _tag: "Cancel" })
      }
      const id = responseEventId(request)
      this.#watched.set(
        message,
        responses.listen(id, (news) => isEvaError(news) || queueMicrotask(() => onResponse(news))),
      )
      await live.executor.run(responses.find(id)).then(onResponse, () => {})
    }
  }

  #end(result: RunResult): void {
    if (this.#delivery.ended) return
    this.#live.onChange = undefined
    this.#delivery.end(result)
    const running = [...this.#running.values()]
    this.#running.clear()
    for (const controller of running) controller.abort(stopping)
    for (const stopWatching of this.#watched.values()) stopWatching()
    this.#ended.resolve()
  }
}
