import { Generation, makeLogger, parseRate } from "@evabus/agent-runtime"
import { EvaError } from "@evabus/core"
import { EventLog, inCommit, type Log, retryStorage } from "@evabus/eventbus"
import { Executor, randomId, RateLimit, type RetryPolicy, Subscriptions } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { providerCalls } from "../Tables.ts"
import { failureOf } from "./Failure.ts"
import { type Failure, MAX_PROBE_MILLIS } from "./RecoveryPolicy.ts"
import type { Model, ModelReply } from "./Model.ts"

/** A lone server error is common, and says little about the next call. */
const FAILURES_BEFORE_PAUSE = 2
/** Turns that wait for a time wake at least this far apart, so that any number of them costs little and none floods the provider. */
const MIN_SPACING_MILLIS = 10
const MAX_MARGIN_MILLIS = 500
const CLEANING_MILLIS = 60_000

/** A provider's calls are paused from a 429 or an outage until a probe is answered. */
interface Pause {
  reason: "unavailable" | "throttled"
  /** When the next probe may go, and the later time that the provider may have asked for. */
  until: number
  askedUntil: number
  /** How many calls have failed one after another, and the latest. */
  failures: number
  failedAt: number
  error: EvaError
  isProbing: boolean
  /** By ID, the models that have failed, and those that have answered since the pause began. */
  readonly failing: Set<string>
  readonly working: Set<string>
}

interface Provider {
  readonly name: string
  pause: Pause | undefined
  /** By model: how many calls have failed in a row, and when the newest one began that was answered. */
  readonly models: Map<string, { failures: number; answeredAt: number }>
  /** By rate, since a reload may change it while turns of the older code still run. */
  readonly limits: Map<string, Limit>
  /** The latest time at which a waiting turn wakes. */
  readonly lines: { urgent: number; backlog: number }
}

interface Limit {
  readonly starts: RateLimit
  readonly windowMillis: number
  readonly spacingMillis: number
  freeAt: number
}

type Call = [provider: string, time: number]

/** Who wants to call a model. */
export interface Caller {
  readonly retry: RetryPolicy
  /** It waits as long as the provider asks, where others try again after `retry.maxDelay`. */
  readonly isPatient: boolean
  /** A fallback is called during its provider's pause, until that model has failed too. */
  readonly isFallback: boolean
  /** It is finding out whether its own request is what fails, so an outage does not hold it. */
  readonly isChecking: boolean
}

/** Why a model cannot be called now. */
export interface Hold {
  readonly reason: "unavailable" | "throttled" | "rate"
  readonly until: number
  /** Set once the model has failed as often, or named as long a wait, as would make the caller fall back. */
  readonly down?: { readonly error: EvaError; readonly failedAt: number } | undefined
}

/** One call that has been let through. Only the first report counts, except that a reply may begin and then fail. */
export interface Permit {
  answered(): void
  failed(failure: Failure, now: number): void
  /** Call it however the call ends, so that a probe that was cancelled makes way for another. */
  release(): void
}

/** The provider counts a call when it arrives, and some take longer to get there than others, so the window has a margin. */
const makeLimit = (
  { limit, perMillis }: NonNullable<ReturnType<typeof parseRate>>,
  earlier: ReadonlyArray<Call>,
): Limit => {
  const window = perMillis + Math.min(perMillis / 10, MAX_MARGIN_MILLIS)
  const starts = new RateLimit({ limit, perMillis: window })
  for (const [, time] of earlier.slice(-limit)) starts.take(time, 1)
  return { starts, windowMillis: window, spacingMillis: window / limit, freeAt: 0 }
}

const applies = ({ reason, failing, working }: Pause, { id }: Model, { isFallback, isChecking }: Caller): boolean =>
  !(isChecking && reason === "unavailable") && (failing.has(id) || !(isFallback || working.has(id)))

/** The pause and the rate of each provider, for all the agents of this process. A model's ID names its provider. */
export class Providers {
  static readonly shared: Effect.Effect<
    Providers,
    never,
    EventLog | Executor | Generation | Subscriptions | Scope.Scope
  > = Effect.gen(function* () {
    const [log, executor, { share }, subscriptions] = yield* Effect.all([EventLog, Executor, Generation, Subscriptions])
    const sql = "SELECT provider, time FROM provider_calls WHERE expires > ? ORDER BY time"
    const calls = yield* Effect.orDie(retryStorage(log.database.rows<Call>(sql, [executor.now()])))
    return yield* share("model providers", () => new Providers(log, executor, subscriptions.share, calls))
  })

  readonly #log: Log
  readonly #executor: Executor["Service"]
  readonly #share: () => number
  /** The calls from before this process began that still count against a rate. */
  readonly #earlierCalls: ReadonlyArray<Call>
  #cleansAt = 0
  #lookedAt = -Infinity
  readonly #byName = new Map<string, Provider>()
  readonly #byModel = new WeakMap<Model, { readonly provider: Provider; readonly limit: Limit | undefined }>()

  constructor(log: Log, executor: Executor["Service"], share: () => number, earlierCalls: ReadonlyArray<Call>) {
    this.#log = log
    this.#executor = executor
    this.#share = share
    this.#earlierCalls = earlierCalls
  }

  /** Whether a call now would be the one that tries a paused provider. */
  isProbe(model: Model, caller: Caller): boolean {
    const { pause } = this.#of(model).provider
    return pause !== undefined && applies(pause, model, caller)
  }

  hold(model: Model, caller: Caller): Hold | undefined {
    const { provider, limit } = this.#of(model)
    const { pause } = provider
    if (!pause && !limit) return undefined
    const now = this.#now()
    if (pause && applies(pause, model, caller)) {
      const { retry, isPatient } = caller
      const isFailing = pause.failing.has(model.id)
      const end = Math.max(pause.until, isPatient && isFailing ? pause.askedUntil : 0)
      const until = pause.isProbing ? Math.max(end, now + Math.min(retry.delayMillis, MAX_PROBE_MILLIS) + 1) : end
      const isDown = pause.failures >= retry.attempts || pause.askedUntil - pause.failedAt > retry.maxDelayMillis
      if (until > now) return { reason: pause.reason, until, down: isFailing && isDown ? pause : undefined }
    }
    return limit && limit.freeAt > now ? { reason: "rate", until: limit.freeAt } : undefined
  }

  /** When a turn that is held should look again. Those that are `urgent` do not queue behind the backlog. */
  placeInLine(model: Model, { until }: Hold, line: keyof Provider["lines"]): number {
    const { provider, limit } = this.#of(model)
    const spacing = Math.max(MIN_SPACING_MILLIS, limit?.spacingMillis ?? 0)
    return (provider.lines[line] = Math.ceil(Math.max(until, provider.lines[line] + spacing)))
  }

  answeredAt(model: Model): number {
    return this.#of(model).provider.models.get(model.id)!.answeredAt
  }

  /** Counts a call against the rate, and makes it the probe if one is due. Undefined if `hold` now gives a reason to wait. */
  admit(model: Model, caller: Caller): Permit | undefined {
    if (this.hold(model, caller)) return undefined
    const { provider, limit } = this.#of(model)
    const began = this.#now()
    const wait = limit?.starts.take(began, this.#share()) ?? 0
    if (limit && wait > 0) return void (limit.freeAt = began + Math.ceil(wait))
    if (limit) this.#store(provider, Math.ceil(began), limit)

    const { pause } = provider
    let probed = pause && applies(pause, model, caller) ? pause : undefined
    if (probed) probed.isProbing = true
    const release = (): void => {
      if (probed) probed.isProbing = false
      probed = undefined
    }
    const answered = (): void => {
      const health = provider.models.get(model.id)!
      health.failures = 0
      health.answeredAt = Math.max(health.answeredAt, began)
      // A call that began before the pause says nothing about the time since.
      if (pause && pause === provider.pause) this.#resume(provider, pause, model)
      release()
    }
    const failed = (failure: Failure, now: number): void => {
      if (failure._tag !== "Unavailable" && failure._tag !== "Throttled") return answered()
      this.#pause(provider, model, failure, caller.retry, probed !== undefined, now)
      release()
    }
    return { answered, failed, release }
  }

  /** A call that a tool makes. It waits in place for the pause and the rate, and its failure is the tool's to report. */
  async generate(
    model: Model,
    retry: RetryPolicy,
    signal: AbortSignal,
    call: () => Promise<ModelReply>,
  ): Promise<ModelReply> {
    const { now, run } = this.#executor
    const caller = { retry, isPatient: true, isFallback: false, isChecking: false }
    let permit: Permit | undefined
    while (!(permit = this.admit(model, caller))) {
      const hold = this.hold(model, caller)
      if (hold) await run(Effect.sleep(this.placeInLine(model, hold, "urgent") - now()), { signal })
    }
    try {
      if (model.rate) await run(this.#log.synced, { signal })
      const reply = await call()
      permit.answered()
      return reply
    } catch (error) {
      if (!signal.aborted) permit.failed(failureOf(EvaError.from(error), false), now())
      throw error
    } finally {
      permit.release()
    }
  }

  /** The time. Where the clock has been set back, every wait goes back with it. */
  #now(): number {
    const now = this.#executor.now()
    const back = this.#lookedAt - now
    this.#lookedAt = now
    if (back <= 0) return now
    for (const { pause, limits, lines } of this.#byName.values()) {
      if (pause) for (const time of ["until", "askedUntil", "failedAt"] as const) pause[time] -= back
      for (const limit of limits.values()) limit.freeAt -= back
      lines.urgent -= back
      lines.backlog -= back
    }
    return now
  }

  /** The row goes with the commit that precedes the call. */
  #store({ name }: Provider, time: number, { windowMillis }: Limit): void {
    const { writer, database } = this.#log
    const expires = Math.ceil(time + windowMillis)
    writer.record((commit) => {
      commit.write(providerCalls.put([randomId(this.#executor)], [name, time, expires]))
      if (time < this.#cleansAt) return
      this.#cleansAt = time + CLEANING_MILLIS
      commit.write(inCommit(Effect.asVoid(database.rows("DELETE FROM provider_calls WHERE expires <= ?", [time]))))
    })
  }

  #pause(provider: Provider, { id }: Model, failure: Failure, retry: RetryPolicy, isProbe: boolean, now: number): void {
    const { error } = failure
    const reason = failure._tag === "Throttled" ? "throttled" : "unavailable"
    const named = error.context?.["retryAfterMs"]
    const asked = typeof named === "number" && named > 0 ? named : 0
    const inARow = ++provider.models.get(id)!.failures
    if (!provider.pause) {
      if (reason === "unavailable" && asked === 0 && inARow < FAILURES_BEFORE_PAUSE) return
      const models = { failing: new Set<string>(), working: new Set<string>() }
      provider.pause = {
        reason,
        until: now,
        askedUntil: now,
        failures: inARow,
        failedAt: now,
        error,
        isProbing: false,
        ...models,
      }
      const message = this.#executor.redact(error.message)
      makeLogger(this.#executor, { provider: provider.name }).warn(`Calls to ${provider.name} are paused. ${message}`)
    }
    const { pause } = provider
    // Calls that were under way together fail together, and count as one.
    if (isProbe) Object.assign(pause, { reason, error, failures: pause.failures + 1, failedAt: now })
    if (reason === "throttled") pause.reason = reason
    const backoff = Math.min(retry.delayMillis * 2 ** Math.min(pause.failures - 1, 30), MAX_PROBE_MILLIS)
    pause.until = Math.max(pause.until, now + Math.min(Math.max(backoff, asked), retry.maxDelayMillis))
    pause.askedUntil = Math.max(pause.askedUntil, now + asked)
    pause.failing.add(id)
    pause.working.delete(id)
  }

  #resume(provider: Provider, pause: Pause, { id }: Model): void {
    pause.working.add(id)
    if (!pause.failing.delete(id) || pause.failing.size > 0) return
    provider.pause = undefined
    makeLogger(this.#executor, { provider: provider.name }).info(`${provider.name} answers again.`)
  }

  #of(model: Model): { readonly provider: Provider; readonly limit: Limit | undefined } {
    const known = this.#byModel.get(model)
    if (known) return known
    const name = model.id.split("/")[0]!
    const provider: Provider = this.#byName.get(name) ?? {
      name,
      pause: undefined,
      models: new Map(),
      limits: new Map(),
      lines: { urgent: -Infinity, backlog: -Infinity },
    }
    this.#byName.set(name, provider)
    if (!provider.models.has(model.id)) provider.models.set(model.id, { failures: 0, answeredAt: -Infinity })

    const rate = parseRate(model.rate)
    const key = JSON.stringify(rate ?? null)
    if (rate && !provider.limits.has(key))
      provider.limits.set(
        key,
        makeLimit(
          rate,
          this.#earlierCalls.filter(([of]) => of === name),
        ),
      )
    const found = { provider, limit: provider.limits.get(key) }
    this.#byModel.set(model, found)
    return found
  }
}
