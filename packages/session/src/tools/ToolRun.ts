import { afterMicrotasks, type CallSite, responseEventId, type Sent, settled } from "@evabus/agent-runtime"
import { type AwaitedRun, type Call, EvaError, type InvokeResponse, unavailable } from "@evabus/core"
import { deadLetterId, randomId } from "@evabus/scheduler"
import type { Control } from "../machine/Inputs.ts"
import { StepContext } from "../model/StepContext.ts"
import { controlDraft, controlTopic } from "../Records.ts"
import { supervised, type Work } from "../run/Work.ts"
import type { ParkedRun } from "./ParkedRuns.ts"
import { Replayable, unwatched } from "./Replayable.ts"
import { type AnyTool, factsOf, type ToolContext } from "./Tool.ts"
import { CallEffects } from "./ToolContext.ts"

const cancelled = new EvaError({ kind: "cancelled", message: "The turn was cancelled." })
const forgotten = unavailable("The tool has left memory while it waited.")

/**
 * One run of a tool's `execute`. While all that it awaits are workflows, its call is parked, and it belongs to no delivery.
 * It is then told nothing until a later delivery has recorded its start again, so a crash never hides what it went on to do.
 */
export class ToolRun implements ParkedRun {
  readonly sessionId: string
  readonly callId: string
  readonly effects: CallEffects
  readonly step: StepContext
  /** Names its latest wait in the session's state. */
  waitId: string | undefined
  timedOut: EvaError | undefined

  /** The command that it runs in, or last ran in. */
  #work: Work
  readonly #controller = new AbortController()
  readonly #replayable: Replayable
  #tool: AnyTool | undefined
  #start: (() => Promise<unknown>) | undefined
  #outcome: Promise<unknown> | undefined
  #millisLeft = 0
  #hasSettled = false
  #isForgotten = false
  /** How many invocations have not yet given the code their outcome. */
  #invoking = 0
  /** Those of them that are workflows, and are known to have no response yet. */
  readonly #awaited = new Set<AwaitedRun>()
  /** Set while it is parked. */
  #resumed: PromiseWithResolvers<void> | undefined
  #parked: (() => void) | undefined

  constructor(work: Work, { callId, parked }: Call) {
    const { live } = work
    this.#work = work
    this.sessionId = live.id
    this.callId = callId
    this.step = new StepContext(live, this.#controller.signal, false)
    this.#replayable = new Replayable(
      work.toolServices.hasWorkflows,
      () => this.#invoking > 0,
      () => this.#wake(),
    )
    this.effects = new CallEffects(work, callId, { site: () => this.#site(parked !== undefined) })
    work.signal.addEventListener("abort", this.#abort)
  }

  /** Known once `prepare` has been called. */
  get tool(): AnyTool {
    return this.#tool!
  }

  get isParked(): boolean {
    return this.#resumed !== undefined
  }

  get isRepeatable(): boolean {
    return this.tool.idempotent === true || this.#replayable.holds
  }

  /** Sets the code that `proceed` starts. */
  prepare(name: string, tool: AnyTool, input: unknown): void {
    const { executor } = this.#work.live
    const { signal } = this.#controller
    this.#tool = tool
    // An idempotent tool need not be watched.
    if (tool.idempotent) this.#replayable.refute()
    this.#millisLeft = factsOf(tool).timeoutMillis
    this.#start = async () => {
      const ctx = this.#watched(this.effects.context(this.step.context, signal, name))
      try {
        return await this.#replayable.enter(() => settled(executor, tool.execute(input, ctx), () => signal))
      } finally {
        this.#hasSettled = true
        this.#wake()
      }
    }
  }

  /** Starts the code, or lets it go on, until it returns, throws or parks. It rejects at once when `outer` aborts. */
  async proceed(outer: AbortSignal): Promise<unknown> {
    const { executor } = this.#work.live
    const deadline = executor.now() + this.#millisLeft
    const message = `It took longer than its timeout of ${factsOf(this.tool).timeoutMillis} ms.`
    const limit = {
      deadline: () => deadline,
      error: () => (this.timedOut = new EvaError({ kind: "timeout", message })),
    }
    return supervised(executor, outer, limit, (inner) => {
      const abort = (): void => this.#controller.abort(inner.reason)
      inner.addEventListener("abort", abort)
      const parked = new Promise<void>((resolve) => {
        this.#parked = () => {
          inner.removeEventListener("abort", abort)
          this.#millisLeft = Math.min(this.#millisLeft, deadline - executor.now())
          resolve()
        }
      })
      this.#resumed?.resolve()
      this.#resumed = undefined
      this.#outcome ??= this.#start!()
      this.#parkSoon()
      return Promise.race([this.#outcome, parked])
    })
  }

  /** Makes it part of a later command. */
  moveTo(work: Work): void {
    this.#work = work
    this.effects.moveTo(work)
    work.signal.addEventListener("abort", this.#abort)
  }

  /** Tells the code of a parked run that its turn was cancelled. */
  cancel(): void {
    this.#controller.abort(cancelled)
    this.effects.end()
    this.#resumed?.resolve()
    this.#resumed = undefined
  }

  /** Lets go of a parked run. Its requests stand and its invocations never settle, so no `catch` takes this for a failure. */
  forget(): void {
    this.#isForgotten = true
    this.effects.end()
    // Other work that it has begun must stop.
    if (!this.#replayable.holds) this.#controller.abort(forgotten)
  }

  readonly #abort = (): void => {
    const { signal, delivery } = this.#work
    // A run that has been taken out of `ParkedRuns`, and has not gone on yet.
    if (this.#resumed) return delivery.ended ? this.forget() : this.cancel()
    if (!this.#hasSettled) this.#controller.abort(signal.reason)
  }

  #watched(ctx: ToolContext): ToolContext {
    const replayable = this.#replayable
    const invoke: (...parameters: Array<never>) => Promise<unknown> = ctx.invoke
    const watched = {
      ...ctx,
      services: replayable.guard(ctx.services),
      getSandbox: () => (replayable.refute(), ctx.getSandbox()),
      searchWeb: (query: string) => (replayable.refute(), ctx.searchWeb(query)),
    }
    return Object.assign(watched, {
      invoke: (...parameters: Array<never>) => unwatched(() => this.#invoke(() => invoke(...parameters))),
    })
  }

  #invoke(send: () => Promise<unknown>): Promise<unknown> {
    const { promise, resolve, reject } = Promise.withResolvers<unknown>()
    const tell = (settle: (value: unknown) => void) => async (value: unknown) => {
      this.#wake()
      while (this.#resumed) await this.#resumed.promise
      this.#invoking--
      this.#replayable.enter(() => settle(value))
      this.#parkSoon()
    }
    this.#replayable.expectEntered()
    this.#invoking++
    this.#wake()
    void (this.#resumed ? this.#resumed.promise.then(send) : send()).then(tell(resolve), tell(reject))
    promise.catch(() => {})
    return promise
  }

  #site(isRepeat: boolean): Partial<CallSite> {
    const { agent, id } = this.#work.live
    const current = (): Work["delivery"] => this.#work.delivery
    const control: Control = { _tag: "Responded", callId: this.callId }
    return {
      isRepeat,
      delivery: {
        revived: current().revived,
        revival: current().revival,
        get draining() {
          return current().draining
        },
        lendPlace: () => current().lendPlace(),
      },
      parking: {
        notice: { topic: controlTopic(agent), key: id, payload: control },
        wait: (sent, response) => this.#awaitWorkflow(sent, response),
      },
    }
  }

  async #awaitWorkflow({ request }: Sent, response: Promise<InvokeResponse>): Promise<InvokeResponse> {
    const { invocations } = this.#work.toolServices
    const { requestId, seq, note } = request
    const run = { requestId, workflow: note.responder, runId: deadLetterId(note.responder, seq), until: note.deadline }
    let isOver = false
    const end = (): void => ((isOver = true), void this.#awaited.delete(run))
    // A notice that comes before the call has parked is ignored. This listener is told of the response before then.
    const stopListening = invocations.responses.listen(responseEventId(request), end)
    this.#work.live.executor.run(invocations.findOutcome(request)).then(
      (found) => {
        if (found || isOver) return
        this.#awaited.add(run)
        this.#parkSoon()
      },
      // The log has stopped, and `response` says so.
      () => {},
    )
    return response.finally(() => (end(), stopListening()))
  }

  #parkSoon(): void {
    // Twice, so that `Replayable` has seen the code come to rest.
    if (this.#awaited.size > 0)
      void afterMicrotasks()
        .then(afterMicrotasks)
        .then(() => this.#park())
  }

  #park(): void {
    const { live, signal, report, toolServices } = this.#work
    const runs = [...this.#awaited]
    if (this.#resumed || this.#hasSettled || this.#controller.signal.aborted) return
    if (runs.length === 0 || runs.length < this.#invoking) return
    if (runs.some(({ until = Infinity }) => until <= live.executor.now())) return

    this.#resumed = Promise.withResolvers()
    this.waitId = randomId(live.executor)
    signal.removeEventListener("abort", this.#abort)
    this.effects.leave()
    this.#parked!()
    toolServices.parked.add(this, live.characters)
    const wait = { id: this.waitId, runs, repeatable: this.isRepeatable }
    report({ _tag: "Paused", callId: this.callId, pause: { _tag: "Workflows", wait } })
  }

  /** Asks for a delivery, for code that has something to do while its call is parked. */
  #wake(): void {
    if (!this.#resumed || this.#isForgotten) return
    const { live } = this.#work
    const control: Control = { _tag: "Responded", callId: this.callId, waitId: this.waitId }
    live.log.writer.record((commit) => commit.publish(controlDraft(live, control, live.lineage)))
  }
}
