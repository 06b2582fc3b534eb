import {
  type AnyTopic,
  type Author,
  type CallOptions,
  Calls,
  type CallSite,
  derivedId,
  type EmitOptions,
  Journal,
  makeLogger,
  Outbox,
} from "@evabus/agent-runtime"
import {
  addUsage,
  decodeJson,
  denied,
  EvaError,
  expectSync,
  handled,
  instanceKey,
  invalid,
  type Json,
  type JsonObject,
  notFound,
  SUBSCRIPTIONS,
  Usage,
} from "@evabus/core"
import type { Entry } from "@evabus/eventbus"
import type { Instance } from "@evabus/scheduler"
import * as Schema from "effect/Schema"
import type { EquipmentContext } from "../define/Equipment.ts"
import { FileSet } from "../Files.ts"
import { searchWith } from "../model/Search.ts"
import type { Live } from "../run/Live.ts"
import type { Work } from "../run/Work.ts"
import { waitingRoot } from "./Subagents.ts"
import type { ToolContext } from "./Tool.ts"

const refuseEffect = (): never => {
  throw invalid("An approval function may read and invoke, but not emit, attach or update: nothing of it is committed.")
}

/** The mailbox that callers of the agent wait on while a tool of this session waits. */
const heldBy = (live: Live): Instance | undefined => {
  const root = waitingRoot(live)
  if (!root) return undefined
  return root.key === undefined
    ? [SUBSCRIPTIONS.turns + root.agent, root.sessionId]
    : [root.agent, instanceKey(live.tenant, root.key)]
}

/** What one run of a tool does beside returning: it commits with the result, or not at all. */
export class CallEffects {
  readonly outbox: Outbox
  readonly attached: FileSet
  usage: Usage | undefined
  #work: Work
  readonly #site: (() => Partial<CallSite>) | undefined
  readonly #callId: string
  readonly #author: Author
  readonly #message: Entry
  readonly #operation: string
  readonly #updates: Array<[name: string, change: (current: Json | undefined) => unknown]> = []
  #calls: Calls | undefined
  /** Resolves when all its invocations so far have settled, which each does once the turn has its place back. */
  #invoked: Promise<void> = Promise.resolve()
  #hasEnded = false
  #hasLeft = false
  #stranded: AbortController | undefined

  /** `part` sets apart code other than the tool's own, which must not find the tool's invocations or be found by it. */
  constructor(
    work: Work,
    callId: string,
    { part = [], site }: { part?: Array<string>; site?: () => Partial<CallSite> },
  ) {
    const { live } = work
    const { id, spec, state, generation } = live
    this.#work = work
    this.#site = site
    this.#callId = callId
    this.attached = new FileSet(spec.limits.fileBytes)
    this.#operation = derivedId(id, callId, ...part)
    this.#message = live.entryOf(state.turn!.inputs[0]!)
    this.#author = {
      definition: { name: spec.name, kind: "agent", emits: spec.emits },
      cause: this.#message,
      key: state.key ?? "",
      token: this.#operation,
    }
    this.outbox = new Outbox(generation.intake, work.toolServices.actorTimers, this.#author)
  }

  context(equipped: EquipmentContext, abortSignal: AbortSignal, tool: string): ToolContext {
    const { live } = this.#work
    const { executor, spec } = live
    const { state: _, pick: __, decide: ___, ...turn } = equipped
    const ctx: ToolContext = {
      ...turn,
      abortSignal,
      callId: this.#callId,
      idempotencyKey: this.#operation,
      log: makeLogger(executor, { agent: spec.name, session: live.id, tool }),
      emit: (topic: string | AnyTopic, payload?: unknown, options?: EmitOptions) =>
        this.outbox.emit(topic, payload, options),
      invoke: (options: CallOptions, extra?: object) => {
        const answer = (this.#calls ??= this.#makeCalls(abortSignal)).invoke(options, extra)
        this.#invoked = Promise.allSettled([this.#invoked, answer]).then(() => {})
        this.#abortIfStranded()
        // The caller states the type of the output.
        return answer as Promise<never>
      },
      attach: (file) => void this.attached.add(file),
      countUsage: (usage) => {
        this.usage = addUsage(this.usage ?? { input: 0, output: 0 }, Schema.decodeUnknownSync(Usage)(usage))
      },
      getSandbox: () => Promise.reject(new EvaError({ kind: "unsupported", message: "This agent has no sandbox." })),
      getSkill: () => Promise.reject(notFound("This agent has no skills.")),
      searchWeb: () => Promise.reject(denied("No policy allows web_search by name.")),
      values: { get: (name) => this.#value(name), update: (name, change) => void this.#updates.push([name, change]) },
    }
    const search = searchWith(this.#work, abortSignal)
    Object.assign(ctx, ...spec.equipment.map((each) => each.context?.(ctx, equipped, search)))
    for (const name of ["invoke", "getSandbox", "getSkill", "searchWeb"] as const) {
      const method: (...parameters: Array<never>) => Promise<unknown> = ctx[name]
      Object.assign(ctx, { [name]: (...parameters: Array<never>) => handled(method(...parameters)) })
    }
    return ctx
  }

  /** The `ctx` of a tool's approval function. */
  approvalContext(equipped: EquipmentContext, signal: AbortSignal, tool: string): ToolContext {
    const ctx = this.context(equipped, signal, tool)
    return { ...ctx, emit: refuseEffect, attach: refuseEffect, values: { get: ctx.values.get, update: refuseEffect } }
  }

  /** Stops waiting for invocations that the code left behind, so that the turn gets its place back. Their requests stand. */
  end(): void {
    this.#hasEnded = true
    this.#calls?.end()
    if (this.#calls?.awaiting.size && !this.#hasLeft) this.#work.awaitPlace(this.#invoked)
    this.leave()
  }

  /** Leaves the command that it ran in, as when its call parks. */
  leave(): void {
    this.#hasLeft = true
    this.#work.draining.removeEventListener("abort", this.#abortIfStranded)
  }

  moveTo(work: Work): void {
    this.#hasLeft = false
    this.#work = work
  }

  /** A signal that aborts once the code awaits an invocation while the runtime stops, and so starts no callee. */
  strandedSignal(): AbortSignal {
    this.#work.draining.addEventListener("abort", this.#abortIfStranded)
    return (this.#stranded ??= new AbortController()).signal
  }

  readonly #abortIfStranded = (): void => {
    const { draining } = this.#work
    if (draining.aborted && this.#calls?.awaiting.size) this.#stranded?.abort(draining.reason)
  }

  /** The values that this call changes, worked out from the session's present ones. */
  values(): JsonObject | undefined {
    if (this.#updates.length === 0) return undefined
    return Object.fromEntries(this.#updates.map(([name]) => [name, this.#value(name) ?? null]))
  }

  #value(name: string): Json | undefined {
    const { state, generation } = this.#work.live
    let value = Object.hasOwn(state.values, name) ? structuredClone(state.values[name]) : undefined
    for (const [updated, change] of this.#updates) {
      if (updated !== name) continue
      try {
        value = decodeJson(generation.intake.json("The new value", expectSync("Its function", change(value))))
      } catch (thrown) {
        const { message, cause } = EvaError.from(thrown)
        throw new EvaError({ kind: "invalid_argument", message: `The update of ${name} failed. ${message}`, cause })
      }
    }
    return value
  }

  /** Each call has a journal of its own, under the turn's first message. */
  #makeCalls(signal: AbortSignal): Calls {
    const { live, delivery, toolServices } = this.#work
    const { executor, agent } = live
    const [author, operation] = [this.#author, this.#operation]
    const { seq, time } = this.#message
    const hasEnded = (): boolean => this.#hasEnded || signal.aborted
    const attempt = {
      signal,
      get isAborted() {
        return signal.aborted
      },
      get ended() {
        return hasEnded()
      },
      // The error reaches the tool, and through it the model.
      abandon: () => {},
    }
    const run = { actor: agent, seq, time, scope: operation, mayHaveRun: true }
    const journal = new Journal(executor, toolServices.journals, run, attempt)
    return new Calls(toolServices.invocations, journal, {
      author,
      operation,
      delivery,
      holds: heldBy(live),
      ...this.#site?.(),
    })
  }
}
