import {
  AgentId,
  decodeJson,
  DEFAULT_MAX_PAYLOAD_BYTES,
  didYouMean,
  invalid,
  isReserved,
  matches,
  overlaps,
  parseCount,
  parseMillis,
  parsePattern,
  quote,
} from "@evabus/core"
import { type Interest, isSchedule, parseSchedule, payloadOf } from "@evabus/scheduler"
import { checkGrants } from "../capability/Grants.ts"
import { workerDefinition } from "../pull/Workers.ts"
import { actorDefinition } from "../run/OpenActor.ts"
import { isActor } from "./Actor.ts"
import type { ActorDefinition, Program } from "./ActorDefinition.ts"
import { type Check, Findings, listOf, oneOf } from "./Checks.ts"
import type { Definitions, Problem, Route } from "./Definitions.ts"
import { isTypedTopic } from "./TypedTopic.ts"

const addRoute = (
  route: Route,
  actors: Program["actors"],
  interests: Map<string, Array<Interest>>,
  check: Check,
): void => {
  const pattern = check("pattern", () => parsePattern(route.pattern))
  const mode = check("mode", () => oneOf("mode", route.mode ?? "fanout", ["fanout", "compete"]))
  const names = [...new Set(listOf(route.to))]
  check("to", () => {
    if (names.length === 0) throw invalid("to must name an actor, or list several.")
  })
  for (const [index, name] of names.entries()) {
    check("to", () => {
      const heard = interests.get(name)
      if (!heard)
        throw invalid(`There is no actor ${quote(String(name))}.${didYouMean(String(name), interests.keys())}`)
      const { internal } = actors.get(name)!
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

/** Checks `definitions`. `guests` are the actors that packages above this one bring, such as agents. */
export const compile = (
  definitions: Definitions,
  findings: Findings,
  guests: ReadonlyArray<ActorDefinition> = [],
): Program => {
  const { limits = {}, routes = [], topics = [], services = {} } = definitions
  const { payloadBytes = DEFAULT_MAX_PAYLOAD_BYTES, drain = "30 seconds" } = findings.isObject(["limits"], limits, [
    "payloadBytes",
    "drain",
  ])
    ? limits
    : {}
  const maxPayloadBytes =
    findings.at("limits")("payloadBytes", () => parseCount("payloadBytes", payloadBytes)) ?? Infinity
  findings.isObject(["services"], services)

  const actors = new Map(guests.map((guest): [string, ActorDefinition] => [guest.name, guest]))
  const settle = (section: string, name: AgentId, make: () => ActorDefinition | undefined): void =>
    findings.at(section, name)(undefined, () => {
      const rival = actors.get(name)
      if (rival) throw invalid(`The name ${quote(name)} is taken by an ${rival.kind}. Rename one of them.`)
      const definition = make()
      if (definition?.emits?.some(isReserved)) throw invalid("emits names /eva, which belongs to the runtime.")
      if (definition) actors.set(name, definition)
    })
  for (const [name, actor] of findings.named("actors", definitions.actors)) {
    settle("actors", name, () => {
      if (!isActor(actor)) throw invalid("This is not an actor. Make one with defineActor({ on, handle }).")
      return actorDefinition(name, actor.options, maxPayloadBytes, findings, actor.resources)
    })
  }
  for (const [name, worker] of findings.named("workers", definitions.workers)) {
    settle("workers", name, () => workerDefinition(name, worker, findings))
  }
  findings.problems.push(...checkGrants(actors))

  const interests = new Map(
    actors.values().map(({ name, on }): [string, Array<Interest>] => [name, on.map((pattern) => ({ pattern }))]),
  )
  if (!Array.isArray(routes))
    findings.problems.push({ path: ["routes"], message: "routes must be a list of { pattern, to }." })
  else {
    for (const [index, route] of listOf<Route>(routes).entries()) {
      if (findings.isObject(["routes", index], route, ["pattern", "to", "mode"]))
        addRoute(route, actors, interests, findings.at("routes", index))
    }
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
    drainMillis: findings.at("limits")("drain", () => parseMillis("drain", drain)) ?? 0,
    ignored: definitions.ignored ?? [],
  }
}

/** Everything that is wrong with `definitions`. */
export const checkDefinitions = (definitions: Definitions): ReadonlyArray<Problem> => {
  const findings = new Findings()
  compile(definitions, findings)
  return findings.problems
}
