import { belongingsOf, filterFor, type KernelService, oneOf, parseAfter } from "@evabus/agent-runtime"
import {
  AgentId,
  attempt,
  conflict,
  didYouMean,
  type Estate,
  EvaError,
  expectKeys,
  invalid,
  parsePattern,
  quote,
  type RenameRequest,
  type ReplayRange,
} from "@evabus/core"
import { belowFloor, type Entry } from "@evabus/eventbus"
import { remainsOf, replay as enqueueAgain, resumeRenamed, storedPauses, type Subscription } from "@evabus/scheduler"
import * as Effect from "effect/Effect"

type Result<A> = Effect.Effect<A, EvaError>

const turnsOf = (agent: string): string => `eva:turns:${agent}`

const storedNames = (kernel: KernelService): Array<AgentId> =>
  kernel
    .dispatch()
    .dispatcher.all()
    .map(({ name }) => name)

/** The name of a subscription that an operator may steer. `hint` ends the error for one that is not there. */
const known = (kernel: KernelService, actor: string, hint = ""): AgentId => {
  const name = AgentId.parse(actor)
  const names = storedNames(kernel).filter((each) => !each.startsWith("eva:"))
  if (names.includes(name)) return name
  const message = `There is no actor ${quote(name)}.${didYouMean(name, names) || hint}`
  throw new EvaError({ kind: "not_found", message })
}

const declared = (kernel: KernelService, actor: string): Subscription => {
  const subscription = kernel.dispatch().dispatcher.subscriptions.get(known(kernel, actor, " Deploy it first."))
  if (subscription) return subscription
  throw conflict(`${actor} is no longer in the project. Put it back first.`)
}

const orphan = (kernel: KernelService, actor: string): AgentId => {
  const name = known(kernel, actor)
  if (!kernel.dispatch().dispatcher.subscriptions.has(name)) return name
  throw conflict(`${name} is in the project, so it is no orphan. Remove it from the project first.`)
}

/** An agent's turns pause with it. Its answers and cancellations go on. */
export const pause = Effect.fnUntraced(function* (
  kernel: KernelService,
  actor: string,
  options: { readonly ahead?: boolean | undefined },
) {
  const name = yield* attempt(() => {
    expectKeys("The options of pause", options, ["ahead"])
    return oneOf("ahead", options.ahead ?? false, [true, false])
      ? AgentId.parse(actor)
      : known(kernel, actor, " To pause one before it is deployed, add --ahead.")
  })
  yield* kernel.dispatch().steering.setPaused([name, turnsOf(name)], true)
})

export const resume = Effect.fnUntraced(function* (kernel: KernelService, actor: string) {
  const paused = yield* storedPauses(kernel.host.log)
  const name = yield* attempt(() => (paused.has(actor) ? AgentId.parse(actor) : known(kernel, actor)))
  yield* kernel.dispatch().steering.setPaused([name, turnsOf(name)], false)
})

/** An heir, which is paused, and whose state to keep where both have one. */
interface Bequest {
  readonly heir: Subscription
  readonly prefer: RenameRequest["prefer"]
}

/** Deletes an orphan with the `own` subscriptions that it had, or hands it over, in one commit. */
const settle = Effect.fnUntraced(function* (
  kernel: KernelService,
  name: AgentId,
  own: ReadonlyArray<AgentId>,
  { heir, prefer }: Partial<Bequest>,
): Effect.fn.Return<Estate, EvaError> {
  const { log } = kernel.host
  if (heir && !(yield* storedPauses(log)).has(heir.name))
    return yield* conflict(`${heir.name} was resumed meanwhile, and nothing has changed. Try again.`)
  const belongings = yield* belongingsOf(kernel, name, heir?.name)
  const [contested] = belongings.contested
  if (contested !== undefined && prefer === undefined) {
    const which = `${belongings.contested.length} of the keys, such as ${quote(contested)}`
    return yield* conflict(
      `${heir?.name} has a state of its own for ${which}. Say which to keep: --prefer old, or new.`,
    )
  }
  const { dispatcher } = kernel.dispatch()
  const parts = yield* Effect.forEach(own, (each) => remainsOf(dispatcher, each, heir, prefer !== "new"))
  // A reload may have brought it back meanwhile.
  yield* attempt(() => orphan(kernel, name))
  for (const each of own) dispatcher.forgetOrphan(each)
  const resumed = heir ? [resumeRenamed(log, heir.name)] : []
  yield* log.commit((commit) => {
    commit.write([...parts.flatMap(({ writes }) => writes), ...resumed, ...log.scrubber.request])
    belongings.settle(commit, prefer)
  })
  return {
    events: parts.reduce((sum, { events }) => sum + events, 0),
    deadLetters: parts.reduce((sum, { deadLetters }) => sum + deadLetters, 0),
    states: belongings.states,
    timers: belongings.timers,
  }
})

const windUp = Effect.fnUntraced(function* (kernel: KernelService, name: AgentId, bequest?: Bequest) {
  const { steering } = kernel.dispatch()
  const own = storedNames(kernel).filter((each) => [name, turnsOf(name), `eva:control:${name}`].includes(each))
  if (bequest && own.length > 1)
    return yield* conflict(`${name} was an agent, and its sessions belong to that name. Put it back, or drop it.`)
  yield* steering.standstill({ orphans: own, paused: bequest ? [bequest.heir.name] : [] })
  return yield* Effect.tap(steering.exclusively(settle(kernel, name, own, bequest ?? {})), steering.spread)
})

export const dropOrphan = (kernel: KernelService, actor: string): Result<Estate> =>
  Effect.flatMap(
    attempt(() => orphan(kernel, actor)),
    (name) => Effect.tap(windUp(kernel, name), kernel.host.log.scrubber.flush),
  )

export const renameOrphan = Effect.fnUntraced(function* (kernel: KernelService, actor: string, request: RenameRequest) {
  const [name, heir] = yield* attempt(() => {
    expectKeys("A renaming", request, ["to", "prefer"])
    oneOf("prefer", request.prefer ?? "old", ["old", "new"])
    return [orphan(kernel, actor), declared(kernel, request.to)] as const
  })
  return yield* kernel
    .dispatch()
    .steering.whilePaused(heir.name, windUp(kernel, name, { heir, prefer: request.prefer }))
})

/** An invocation has had its one answer, and a timer has had its one firing. */
const isRepeatable = ({ topic, requestId, note }: Entry): boolean =>
  !topic.startsWith("/eva/timer/") && (requestId === undefined || typeof note === "string")

export const replay = (kernel: KernelService, actor: string, range: ReplayRange): Result<{ events: number }> =>
  Effect.gen(function* () {
    const { log } = kernel.host
    const { dispatcher, steering } = kernel.dispatch()
    const head = yield* log.writer.level
    const { subscription, after, through, filter } = yield* attempt(() => {
      expectKeys("A replay", range, ["after", "through", "pattern"])
      const [after, through] = [parseAfter(range.after), range.through ?? head]
      if (!Number.isSafeInteger(through) || through < after)
        throw invalid("through must be a seq, and not below after.")
      const subscription = declared(kernel, actor)
      const pattern = range.pattern === undefined ? undefined : parsePattern(range.pattern)
      for (const each of pattern ? [pattern] : subscription.interests.map((interest) => interest.pattern)) {
        const gap = belowFloor(log, each, after)
        if (gap) throw gap
      }
      return {
        subscription,
        after,
        through: Math.min(through, head),
        filter: pattern ? filterFor(pattern) : {},
      }
    })
    const where = (entry: Entry): boolean => isRepeatable(entry) && (filter.where?.(entry) ?? true)
    // Only the store can say which events every node has finished.
    yield* steering.standstill({ orphans: [], paused: [] })
    const events = yield* enqueueAgain(dispatcher, subscription, { after, through, filter: { ...filter, where } })
    yield* steering.spread
    return { events }
  })
