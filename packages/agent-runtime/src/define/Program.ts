import {
  AgentId,
  asGiven,
  decodeJson,
  DEFAULT_MAX_PAYLOAD_BYTES,
  didYouMean,
  type DurationInput,
  type Info,
  invalid,
  isReserved,
  matches,
  overlaps,
  parseCount,
  parseMillis,
  parsePattern,
  type Parsers,
  quote,
  withArticle,
} from "@evabus/core"
import { type Interest, isSchedule, parseSchedule, payloadOf, type ScheduleDefinition } from "@evabus/scheduler"
import { checkGrants } from "../capability/Grants.ts"
import { workerDefinition, type WorkerOptions } from "../pull/Workers.ts"
import { actorDefinition } from "../run/OpenActor.ts"
import { workflowDefinition } from "../workflow/OpenWorkflow.ts"
import { type AnyActor, isActor } from "./Actor.ts"
import type { ActorDefinition, Program } from "./ActorDefinition.ts"
import { Findings, listOf, oneOf, type Problem } from "./Checks.ts"
import { type AnyTopic, isTypedTopic } from "./TypedTopic.ts"
import { type AnyWorkflow, isWorkflow } from "./Workflow.ts"

/** Sends a pattern to actors, beside whatever their own `on` names. */
export interface Route {
  readonly pattern: string
  readonly to: string | ReadonlyArray<string>
  /** `fanout`, the default, gives each event to all of them; `compete` gives it to one, always the same for a key. */
  readonly mode?: "fanout" | "compete" | undefined
}

export interface Limits {
  /** The largest payload, state or step result. Defaults to 1 MiB. */
  readonly payloadBytes?: number | undefined
  /** How long closing waits for running handlers. Defaults to 30 seconds. */
  readonly drain?: DurationInput | undefined
}

/** What runs on the bus without models or channels. */
export interface BusOptions {
  readonly actors?: Readonly<Record<string, AnyActor>> | undefined
  readonly workflows?: Readonly<Record<string, AnyWorkflow>> | undefined
  readonly schedules?: Readonly<Record<string, ScheduleDefinition>> | undefined
  readonly routes?: ReadonlyArray<Route> | undefined
  readonly workers?: Readonly<Record<string, WorkerOptions>> | undefined
  /** Typed topics to check wherever an event enters, beside those that an actor names in `on` or `emits`. */
  readonly topics?: ReadonlyArray<AnyTopic> | undefined
  /** What handlers find at `ctx.services`. */
  readonly services?: object | undefined
  readonly limits?: Limits | undefined
}

/** The options, with what the loader of a project's folder adds. */
export interface Definitions extends BusOptions {
  /** Where the relative paths of `adapters` start. The loader sets it. */
  readonly baseDir?: string | undefined
  /** Files that the loader passed over, for `eva info`. */
  readonly ignored?: Info["ignored"] | undefined
}

/** The options that `compile` checks. It does so itself, because it reports a problem for each member of an option. */
export const busOptionParsers: Parsers<BusOptions> = {
  actors: asGiven,
  workflows: asGiven,
  schedules: asGiven,
  routes: asGiven,
  workers: asGiven,
  topics: asGiven,
  services: asGiven,
  limits: asGiven,
}

const addRoute = (
  route: Route,
  actors: Program["actors"],
  interests: Map<string, Array<Interest>>,
  findings: Findings,
  path: Problem["path"],
): void => {
  const parsed = findings.parse(path, route, { pattern: asGiven, mode: asGiven, to: (to) => [...new Set(listOf(to))] })
  if (!parsed) return
  const check = findings.at(...path)
  const pattern = check("pattern", () => parsePattern(parsed.pattern))
  const mode = check("mode", () => oneOf("mode", parsed.mode ?? "fanout", ["fanout", "compete"]))
  const names = parsed.to
  check("to", () => {
    if (names.length === 0) throw invalid("to must name an actor, or list several.")
  })
  for (const [index, name] of names.entries()) {
    check("to", () => {
      const heard = interests.get(name)
      if (!heard)
        throw invalid(`There is no actor ${quote(String(name))}.${didYouMean(String(name), interests.keys())}`)
      const { internal } = actors.get(name) ?? {}
      if (internal) throw invalid(`${name} is ${internal}.`)
      if (!pattern) return
      const clash =
        mode === "compete" && heard.find((interest) => !interest.share && overlaps(interest.pattern, pattern))
      if (clash)
        throw invalid(`${name} cannot compete for ${pattern}: it gets all of ${clash.pattern} anyway. Remove one.`)
      heard.push(mode === "compete" ? { pattern, share: [index, names.length] } : { pattern })
    })
  }
}

/** Checks `definitions`. `others` are the definitions that other packages have made, such as agents. */
export const compile = (
  definitions: Definitions,
  findings: Findings,
  others: ReadonlyArray<ActorDefinition> = [],
): Program => {
  const { limits = {}, routes = [], topics = [], services = {} } = definitions
  const { payloadBytes: maxPayloadBytes = Infinity, drain: drainMillis = 0 } =
    findings.parse(["limits"], limits, {
      payloadBytes: (bytes = DEFAULT_MAX_PAYLOAD_BYTES) => parseCount("payloadBytes", bytes),
      drain: (drain = "30 seconds") => parseMillis("drain", drain),
    }) ?? {}
  findings.isObject(["services"], services)

  const actors = new Map(others.map((other): [string, ActorDefinition] => [other.name, other]))
  const interests = new Map<string, Array<Interest>>()
  const add = (section: string, name: AgentId, make: () => ActorDefinition | undefined): void =>
    findings.at(section, name)(undefined, () => {
      const existing = actors.get(name)
      if (existing)
        throw invalid(`The name ${quote(name)} is taken by ${withArticle(existing.kind)}. Rename one of them.`)
      // Set first, so that a route to an actor with a problem is not reported as a second problem.
      interests.set(name, [])
      const definition = make()
      if (definition?.emits?.some(isReserved)) throw invalid("emits names /eva, which belongs to the runtime.")
      if (definition) actors.set(name, definition)
    })
  for (const [name, actor] of findings.named("actors", definitions.actors)) {
    add("actors", name, () => {
      if (!isActor(actor)) throw invalid("This is not an actor. Make one with defineActor({ on, handle }).")
      return actorDefinition(name, actor.options, maxPayloadBytes, findings, actor.resources)
    })
  }
  for (const [name, workflow] of findings.named("workflows", definitions.workflows)) {
    add("workflows", name, () => {
      if (!isWorkflow(workflow)) throw invalid("This is not a workflow. Make one with defineWorkflow({ on, run }).")
      return workflowDefinition(name, workflow.options, findings)
    })
  }
  for (const [name, worker] of findings.named("workers", definitions.workers)) {
    add("workers", name, () => workerDefinition(name, worker, findings))
  }
  findings.problems.push(...checkGrants(actors))

  for (const { name, on } of actors.values())
    interests.set(
      name,
      on.map((pattern) => ({ pattern })),
    )
  if (!Array.isArray(routes))
    findings.problems.push({ path: ["routes"], message: "routes must be a list of { pattern, to }." })
  else {
    for (const [index, route] of listOf<Route>(routes).entries())
      addRoute(route, actors, interests, findings, ["routes", index])
  }

  const typed = [...new Set([...listOf(topics), ...actors.values().flatMap((definition) => definition.topics)])]
  const schedules = findings.named("schedules", definitions.schedules).flatMap(([name, schedule]) =>
    listOf(
      findings.at("schedules", name)(undefined, () => {
        if (!isSchedule(schedule) || "message" in schedule.options)
          throw invalid("This is not a schedule. Make one with defineSchedule({ cron, topic }).")
        const parsed = parseSchedule(name, schedule.options, maxPayloadBytes)
        for (const { pattern, shape, template } of typed.filter(isTypedTopic)) {
          if (matches(pattern, parsed.topic))
            shape.parse(`The payload of ${template}`, decodeJson(payloadOf(parsed, 0)))
        }
        return parsed
      }),
    ),
  )
  if (!listOf(topics).every(isTypedTopic))
    findings.problems.push({ path: ["topics"], message: "topics must all come from defineTopic." })

  return {
    actors,
    interests,
    schedules,
    topics: typed,
    services,
    maxPayloadBytes,
    drainMillis,
    ignored: definitions.ignored ?? [],
  }
}

/** Everything that is wrong with `definitions`. */
export const checkDefinitions = (definitions: Definitions): ReadonlyArray<Problem> => {
  const findings = new Findings()
  compile(definitions, findings)
  return findings.problems
}
