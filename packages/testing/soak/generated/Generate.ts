import * as Effect from "effect/Effect"
import * as Random from "effect/Random"
import {
  type Burst,
  type Call,
  type Channel,
  dropsRuns,
  type Entrant,
  type Job,
  type MapOp,
  type Node,
  type NodeKind,
  type Op,
  type Program,
  type Sleep,
  type Step,
  type Wait,
  withDescendants,
} from "./Program.ts"

/** Each feature, and the share of programs that may use it. Some faults show only where other features are absent. */
const FEATURES = {
  all: 0.7,
  race: 0.5,
  emit: 0.5,
  timer: 0.4,
  throw: 0.6,
  break: 0.4,
  replyTo: 0.5,
  cancelBySignal: 0.3,
  cancelById: 0.3,
  cancelByOperator: 0.3,
  repeatedNames: 0.6,
  restarts: 0.2,
  agents: 0.35,
  /** Handlers may await each other's keys, so that one of them fails with `conflict` and is retried. */
  keyCycles: 0.12,
}

/** These are drawn apart from the others, so that leaving out `workflows` gives a seed's program of actors and agents. */
const WORKFLOW_FEATURES = {
  workflows: 0.5,
  effects: 0.3,
  overlap: 0.35,
  undo: 0.6,
  sleep: 0.6,
  wait: 0.8,
  map: 0.5,
  restart: 0.25,
  cancelRun: 0.3,
}

/** These are added to a finished program. */
const FLOW_FEATURES = { tenants: 0.5, batches: 0.4 }

export type Feature = keyof typeof FEATURES | keyof typeof WORKFLOW_FEATURES | keyof typeof FLOW_FEATURES

const NAMES = Object.keys({ ...FEATURES, ...WORKFLOW_FEATURES, ...FLOW_FEATURES })

const isFeature = (name: string): name is Feature => NAMES.includes(name)

const randomOf = (seed: string): Random.Random => Effect.runSync(Random.withSeed(Effect.service(Random.Random), seed))

const draw = (random: Random.Random, shares: Record<string, number>): Array<string> =>
  Object.entries(shares).flatMap(([name, share]) => (random.nextDoubleUnsafe() < share ? [name] : []))

export const parseFeature = (name: string): Feature => {
  if (isFeature(name)) return name
  throw new Error(`"${name}" is not a feature. Choose from ${NAMES.join(", ")}.`)
}

/** What a job can do only on some kinds of node. `journal` is `ctx.step` and `ctx.cancel`, and retries of the whole job. */
const ABILITIES: Record<NodeKind, { readonly journal: boolean; readonly timers: boolean }> = {
  actor: { journal: true, timers: true },
  agent: { journal: false, timers: false },
  workflow: { journal: true, timers: false },
}

/** A burst gets no further job once the program has this many ops. It keeps a run to a few tens of milliseconds. */
const MAX_OPS = 20
const MAX_OPS_PER_TREE = 10
const MAX_LEVEL = 3
const ROOMY_CONCURRENCY = 64
/** How long most jobs that are to be cancelled take. */
const SLOW_MILLIS = 5000
/** For sleeps, time-outs and signals. They meet each other, the ends of steps, and the second after which a run leaves memory. */
const TIMES = [0, 0, 3, 10, 25, 999, 1000, 1000, 1001, 1003, 1010, 1025, 2000, 2500]

/** Where a job or an op is being generated. */
interface Site {
  readonly node: Node
  readonly key: string
  /** Part of the key. An awaited call goes one level down, so that no keys wait for each other. */
  readonly level: number
  /** The mailboxes of the jobs that await this one, and its own. */
  readonly held: ReadonlyArray<string>
  /** Its caller would take a failure as final, so it must not become a dead letter. */
  readonly mustSucceed: boolean
  /** How many of `all` and `race` enclose the op. */
  readonly nesting: number
  /** The channels that its waits may share with others. */
  readonly channels: Array<Channel>
  /** In an item of a map. With `settle`, an error is never retried. */
  readonly item?: "plain" | "settled" | undefined
}

class Generator {
  readonly #random: Random.Random
  readonly #features: ReadonlySet<string>
  readonly #nodes: ReadonlyArray<Node>
  readonly #keysPerLevel: number
  #serial = 0
  #ops = 0
  #opsLimit = 0
  /** A branch that fails on only some attempts changes which later call of a name comes first, and a retry refuses that. */
  #hasBrokenBranch = false

  constructor(seed: number, without: ReadonlyArray<Feature>) {
    this.#random = randomOf(`program ${seed}`)
    const features = new Set([...draw(this.#random, FEATURES), ...draw(randomOf(`flows ${seed}`), WORKFLOW_FEATURES)])
    for (const name of without) features.delete(name)
    // Any call in a cycle may be the one that fails, so none of them can be a call that must succeed.
    if (features.has("keyCycles"))
      for (const name of ["agents", "cancelBySignal", "cancelById", "cancelByOperator", "overlap", "cancelRun"])
        features.delete(name)
    this.#features = features
    this.#nodes = this.#times(this.#pick([1, 2, 2, 3, 4]), (index) => this.#node(index))
    // The fewer the mailboxes, the likelier a cycle, which takes two.
    this.#keysPerLevel = this.#has("keyCycles") ? Math.ceil(2 / this.#nodes.length) : this.#pick([1, 2, 4, 50])
  }

  program(): Program {
    const bursts = this.#times(this.#pick([1, 1, 2, 3]), (index) => this.#burst(index))
    const nodes = this.#nodes.map((node) => (this.#chance(0.3) ? { ...node, flowControl: true } : node))
    return { nodes, bursts: bursts.filter(({ jobs }) => jobs.length > 0) }
  }

  get #invokable(): ReadonlyArray<Node> {
    return this.#nodes.filter((node) => !dropsRuns(node))
  }

  #node(index: number): Node {
    const concurrency = this.#pick([1, 1, 1, 2, 3, ROOMY_CONCURRENCY])
    if (this.#has("workflows") && this.#chance(index === 0 ? 0.9 : 0.5)) {
      // A run that may be skipped or replaced is never invoked, so the first node stays one that can be.
      const overlaps = index === 0 ? (["allow", "queue"] as const) : (["queue", "skip", "replace"] as const)
      const overlap = this.#has("overlap") ? this.#pick(overlaps) : "allow"
      const effect = this.#has("effects") && this.#chance(0.7)
      return { name: `flow${index}`, kind: "workflow", concurrency, overlap, ...(effect && { effect }) }
    }
    if (this.#has("agents") && this.#chance(index === 0 ? 0.8 : 0.2))
      return { name: `agent${index}`, kind: "agent", concurrency }
    // A held key would keep its cycle closed, however often its letter is retried.
    const holds = !this.#has("keyCycles") && this.#chance(0.15)
    const variant = holds ? { holds } : this.#chance(0.15) && { unordered: true }
    return { name: `actor${index}`, kind: "actor", concurrency, ...variant }
  }

  #burst(index: number): Burst {
    // While `eva.invoke` waits the clock runs on, so it is not used where work may wait for the operator.
    const canWait = this.#nodes.every(({ kind, holds }) => kind === "actor" && !holds)
    const workflows = this.#nodes.filter(({ kind }) => kind === "workflow")
    const via = this.#weighted<Burst["via"]>([
      [5, "publish"],
      [canWait ? 2 : 0, "invoke"],
      [1, "replyTo"],
      [this.#has("cancelByOperator") ? 1 : 0, "cancel"],
      [this.#has("cancelRun") && workflows.length > 0 ? 4 : 0, "cancelRun"],
    ])
    const nodes = via === "publish" ? this.#nodes : via === "cancelRun" ? workflows : this.#invokable
    const node = this.#pick(nodes)
    const size = this.#pick([1, 2, 3, 5, 8])
    const jobs: Array<Job> = []
    while (jobs.length < size && this.#ops < MAX_OPS) {
      this.#opsLimit = this.#ops + Math.max(2, Math.min(MAX_OPS_PER_TREE, MAX_OPS / size))
      const site = this.#site(this.#chance(0.75) ? node : this.#pick(nodes), 0, [], via === "cancel")
      jobs.push(via === "cancel" ? this.#slowJob(site) : this.#job(site))
    }
    const restarts = this.#has("restarts") && this.#chance(0.5)
    return { afterMillis: index === 0 ? 0 : this.#pick([0, 5, 40]), via, ...(restarts && { restarts }), jobs }
  }

  #site(node: Node, level: number, held: ReadonlyArray<string>, mustSucceed: boolean): Site {
    const shared = `k${this.#has("keyCycles") ? 0 : level}-${this.#below(this.#keysPerLevel)}`
    const key = held.includes(`${node.name} ${shared}`) ? this.#id("k") : shared
    return { node, key, level, held: [...held, `${node.name} ${key}`], mustSucceed, nesting: 0, channels: [] }
  }

  #job(site: Site): Job {
    const id = this.#id("j")
    const isFlow = site.node.kind === "workflow"
    const ops = this.#sequence(site, this.#pick(isFlow ? [1, 2, 3, 5] : [1, 1, 2, 3]))
    if (isFlow && this.#has("restart") && this.#chance(0.5))
      ops.splice(this.#below(ops.length + 1), 0, { op: "restart" })
    if (isFlow && this.#has("undo") && this.#has("break") && !site.mustSucceed && this.#chance(0.4))
      ops.push({ op: "break", id: this.#id("b") })
    // Parallel work is the hardest to replay, so it is often replayed whole.
    const isParallel = ops.some(({ op }) => op === "all" || op === "race")
    if (isParallel && ABILITIES[site.node.kind].journal && this.#has("throw") && this.#chance(0.6))
      ops.push({ op: "throw", attempts: 1 })
    return { id, node: site.node.name, key: site.key, ops }
  }

  #slowJob(site: Site): Job {
    const job = this.#job(site)
    if (this.#chance(0.25)) return job
    const id = this.#id("s")
    const slow: Step = { op: "step", id, name: id, millis: SLOW_MILLIS, idempotent: true }
    return { ...job, ops: job.ops.toSpliced(this.#below(job.ops.length + 1), 0, slow) }
  }

  #sequence(site: Site, length: number): Array<Op> {
    const ops: Array<Op> = []
    while (ops.length < length && this.#ops < this.#opsLimit) ops.push(this.#op(site))
    return ops
  }

  #op(site: Site): Op {
    const { journal, timers } = ABILITIES[site.node.kind]
    const isFlow = site.node.kind === "workflow"
    const inner = { ...site, nesting: site.nesting + 1 }
    const weight = (feature: Feature, value: number, isPossible = true): number =>
      isPossible && this.#has(feature) ? value : 0
    const several = <A>(make: () => A): Array<A> => this.#times(this.#pick([2, 2, 3]), make)
    // A last step, even past the limit, shows in which order the branches went on.
    const branch = (): Array<Op> => [
      this.#op(inner),
      ...this.#sequence(inner, this.#below(2)),
      ...(this.#chance(0.5) ? [(this.#ops++, this.#step(inner))] : []),
    ]
    const entrant = (): Entrant => {
      this.#ops++
      // An Effect would interrupt a step or an invocation that loses, and the model has those run on.
      if (isFlow && (site.node.effect || this.#chance(0.65)))
        return this.#chance(0.6) ? this.#wait(inner) : this.#sleep()
      return site.level < MAX_LEVEL && this.#chance(0.5) ? this.#call(inner, false) : this.#step(inner)
    }
    const later = (op: "emit" | "timer", at: Site): Op => ({
      op,
      delayMillis: this.#pick([0, 0, 30, 1500]),
      job: this.#job(at),
    })
    const ownMailbox = { ...site, held: site.held.slice(-1), mustSucceed: false, nesting: 0 }
    const hasRoom = ++this.#ops < this.#opsLimit
    return this.#weighted<() => Op>([
      [4, () => this.#step(site)],
      [site.level < MAX_LEVEL ? 5 : 0, () => this.#anyCall(site)],
      [weight("all", 3, hasRoom && site.nesting < 2), () => ({ op: "all", branches: several(branch) })],
      [
        weight("race", 1.5, hasRoom),
        () => ({
          op: "race",
          id: this.#id("r"),
          awaitsLosers: this.#chance(0.6) && !site.node.effect,
          entrants: several(entrant),
        }),
      ],
      [weight("emit", 1.5), () => later("emit", this.#elsewhere(false, this.#nodes))],
      [weight("timer", 1.5, timers), () => later("timer", ownMailbox)],
      [
        weight("throw", 2, journal && site.item !== "settled"),
        () => {
          this.#hasBrokenBranch ||= site.nesting > 0
          return { op: "throw", attempts: this.#pick([1, 1, 2]) }
        },
      ],
      [
        weight("break", 1.5, journal && !site.mustSucceed),
        () => {
          this.#hasBrokenBranch ||= site.nesting > 0
          return { op: "break", id: this.#id("b") }
        },
      ],
      [weight("sleep", 2, isFlow), () => this.#sleep()],
      [weight("wait", 6, isFlow), () => this.#wait(site)],
      [weight("map", 3, isFlow && hasRoom && site.nesting < 2), () => this.#map(inner)],
    ])()
  }

  #sleep(): Sleep {
    const id = this.#id("z")
    return { op: "sleep", id, name: this.#name("sleep", id), millis: this.#pick(TIMES) }
  }

  #wait({ channels }: Site): Wait {
    const id = this.#id("w")
    if (channels.length === 0 || this.#chance(0.25))
      channels.push({ id: this.#id("c"), match: this.#pick(["own key", "own key", "other key", "any key", "where"]) })
    return {
      op: "wait",
      id,
      name: this.#name("wait", id),
      channel: this.#pick(channels),
      ...(this.#chance(0.35) && { timeoutMillis: this.#pick(TIMES) }),
      signal: { delayMillis: this.#pick(TIMES), hops: this.#pick([0, 0, 1, 2, 3]) },
    }
  }

  #map(site: Site): MapOp {
    const settle = this.#chance(0.3)
    const item = (): MapOp["items"][number] => {
      const inside: Site = {
        ...site,
        item: settle ? "settled" : (site.item ?? "plain"),
        mustSucceed: site.mustSucceed || settle,
        // An item has a key of its own.
        channels: site.channels.filter(({ match }) => match !== "own key"),
      }
      const ops = [this.#op(inside), ...this.#sequence(inside, this.#below(2))]
      return { ops, ...(settle && this.#chance(0.4) && { fails: true }) }
    }
    const items = this.#times(this.#pick([0, 1, 2, 2, 3]), item)
    return { op: "map", id: this.#id("m"), concurrency: this.#pick([1, 2, 16]), settle, items }
  }

  #name(shared: string, own: string): string {
    return this.#has("repeatedNames") && this.#chance(0.7) && !this.#hasBrokenBranch ? shared : own
  }

  #step({ node, mustSucceed, nesting, item }: Site): Step {
    const { journal } = ABILITIES[node.kind]
    const id = this.#id("s")
    // Without a journal, a step that is not idempotent needs a tool call to itself.
    const idempotent = (journal ? mustSucceed : nesting > 0) || this.#chance(0.5)
    const flaky = journal && item !== "settled" && this.#has("throw") && this.#chance(0.15)
    const name = this.#name("step", id)
    const millis = this.#pick([0, 0, 3, 10, 25])
    const undo = node.kind === "workflow" && this.#has("undo") && this.#chance(0.7)
    const fails = node.kind === "workflow" && !flaky && this.#chance(0.15)
    const variant = {
      ...(idempotent && { idempotent }),
      ...(flaky && { flaky }),
      ...(fails ? { fails } : undo && { undo }),
    }
    return { op: "step", id, name, millis, ...variant }
  }

  #anyCall(site: Site): Call {
    const by = this.#weighted<NonNullable<Call["cancel"]>["by"] | undefined>([
      [4, undefined],
      [this.#has("cancelBySignal") ? 1 : 0, "signal"],
      [this.#has("cancelById") && ABILITIES[site.node.kind].journal && !site.item ? 1 : 0, "id"],
      [this.#has("cancelByOperator") ? 1 : 0, "operator"],
    ])
    if (!by) return this.#call(site, this.#has("replyTo") && !site.item && this.#chance(0.25))
    return this.#call(site, by === "id", { by, afterMillis: this.#pick([0, 5, 40]) })
  }

  #call(site: Site, replyTo: boolean, cancel?: Call["cancel"]): Call {
    const { journal } = ABILITIES[site.node.kind]
    const mustSucceed = cancel !== undefined || (!replyTo && (site.mustSucceed || !journal))
    const callee = replyTo
      ? this.#elsewhere(mustSucceed, this.#invokable)
      : this.#site(this.#pick(this.#invokable), site.level + 1, site.held, mustSucceed)
    const job = cancel ? this.#slowJob(callee) : this.#job(callee)
    // Calls of one name must come in the same order on every attempt, and only a journal of steps sees to that.
    const name = journal && this.#has("repeatedNames") && this.#chance(0.7) ? "call" : job.id
    return {
      op: "call",
      ...(this.#chance(0.5) && { name }),
      ...(this.#chance(0.2) && { byTopic: true }),
      ...(replyTo && { replyTo }),
      ...(cancel && { cancel }),
      job,
    }
  }

  /** A site for a job that nobody awaits. */
  #elsewhere(mustSucceed: boolean, nodes: ReadonlyArray<Node>): Site {
    return this.#site(this.#pick(nodes), this.#below(MAX_LEVEL), [], mustSucceed)
  }

  #has(feature: Feature): boolean {
    return this.#features.has(feature)
  }

  #id(prefix: string): string {
    return `${prefix}${++this.#serial}`
  }

  #chance(share: number): boolean {
    return this.#random.nextDoubleUnsafe() < share
  }

  #below(limit: number): number {
    return Math.floor(this.#random.nextDoubleUnsafe() * limit)
  }

  #pick<A>(from: ReadonlyArray<A>): A {
    return from[this.#below(from.length)]!
  }

  #weighted<A>(choices: ReadonlyArray<readonly [weight: number, choice: A]>): A {
    let left = this.#random.nextDoubleUnsafe() * choices.reduce((sum, [weight]) => sum + weight, 0)
    return choices.find(([weight]) => (left -= weight) < 0)![1]
  }

  #times<A>(length: number, make: (index: number) => A): Array<A> {
    return Array.from({ length }, (_, index) => make(index))
  }
}

/** Gives each tree of jobs to a tenant, so that tenants have the same keys, and has some actors take batches. */
const withFlowFeatures = ({ nodes, bursts }: Program, seed: number, without: ReadonlyArray<Feature>): Program => {
  const random = randomOf(`tenants ${seed}`)
  const features = new Set(draw(random, FLOW_FEATURES)).difference(new Set(without))
  const pick = <A>(...from: Array<A>): A => from[Math.floor(random.nextDoubleUnsafe() * from.length)]!
  for (const root of bursts.flatMap(({ jobs }) => jobs)) {
    const tenant = pick("acme", "acme", "globex", "globex", undefined)
    if (tenant && features.has("tenants")) for (const job of withDescendants(root)) Object.assign(job, { tenant })
  }
  const changed = nodes.map((node): Node => {
    const [perTenant, size, wait] = [pick(0, 1, 2), pick(0, 2, 3, 8), pick(1, 20, 1000)]
    return {
      ...node,
      ...(features.has("tenants") && perTenant > 0 && { perTenant: Math.min(perTenant, node.concurrency) }),
      ...(features.has("batches") && node.kind === "actor" && size > 0 && { batch: { size, wait } }),
    }
  })
  return { nodes: changed, bursts }
}

/** The program of this seed. Leaving a feature out changes only the programs that had it. */
export const generate = (seed: number, without: ReadonlyArray<Feature> = []): Program =>
  withFlowFeatures(new Generator(seed, without).program(), seed, without)
