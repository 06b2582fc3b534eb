import {
  attempt,
  didYouMean,
  type EvaError,
  EventId,
  type Idempotent,
  ifGiven,
  type Info,
  intersection,
  isReserved,
  matches,
  notFound,
  parseFields,
  parsePattern,
  quote,
  type Receipt,
  type TopicPattern,
} from "@evabus/core"
import { EventLog } from "@evabus/eventbus"
import { Executor, nextRun, runNow } from "@evabus/scheduler"
import { dedupe } from "effect/Array"
import * as Effect from "effect/Effect"
import * as Graph from "effect/Graph"
import { parseIdempotencyKey } from "../bus/Actions.ts"
import { isGranted } from "../capability/Grants.ts"
import { derivedId } from "../journal/Entry.ts"
import { type ActorDefinition, Generation, type Program } from "./ActorDefinition.ts"

const cyclesOf = (edges: Info["edges"]): Array<Array<string>> => {
  const names = [...new Set(edges.flatMap(({ from, to }) => [from, to]))]
  const graph = Graph.directed<string, null>((mutable) => {
    const nodes = new Map(names.map((name) => [name, Graph.addNode(mutable, name)]))
    for (const { from, to } of edges) Graph.addEdge(mutable, nodes.get(from)!, nodes.get(to)!, null)
  })
  return Graph.stronglyConnectedComponents(graph)
    .map((group) => group.map((node) => names[node]!).toSorted())
    .filter((group) => group.length > 1 || edges.some(({ from, to }) => from === group[0] && to === from))
}

const describeCapabilities = (definitions: ReadonlyArray<ActorDefinition>): NonNullable<Info["capabilities"]> =>
  definitions
    .flatMap(({ capability }) => capability ?? [])
    .map(({ name, description, risk, idempotent, providers }) => ({
      name,
      ...(description && { description }),
      risk,
      idempotent,
      providers: providers.map((provider) => ({ name: provider.name, type: provider.type })),
      grantedTo: definitions.filter(({ grants }) => isGranted(grants, name)).map((definition) => definition.name),
    }))

/** What was loaded and how it is wired, from what each definition hears and declares that it emits. */
export const describe = (program: Program, now: number): Info => {
  const definitions = [...program.actors.values()]
  const capabilities = describeCapabilities(definitions)
  const actors = definitions
    .filter(({ capability }) => !capability)
    .map(({ name, kind, emits, isShared, has, details }) => ({
      name,
      kind,
      on: [...new Set(program.interests.get(name)!.map(({ pattern }) => pattern))],
      ...(emits && { emits }),
      ...(isShared && { tenants: "shared" as const }),
      ...details,
      ...(has && { has }),
    }))
  const outputs: Array<{ from: string; pattern: TopicPattern }> = [
    ...actors.flatMap(({ name, emits = [] }) => emits.map((pattern) => ({ from: name, pattern }))),
    ...program.schedules.map(({ name, topic }) => ({ from: `schedule:${name}`, pattern: parsePattern(topic) })),
  ].filter(({ from, pattern }) => !from.startsWith("schedule:") || !isReserved(pattern))
  const edgesOf = ({ from, pattern }: (typeof outputs)[number]): Info["edges"] =>
    actors.flatMap(({ name: to, on }) =>
      on
        .flatMap((heard) => (isReserved(heard) ? [] : (intersection(heard, pattern) ?? [])))
        .map((via) => ({ from, to, via })),
    )
  // A schedule with a message sends it to its agent or its channel, on a topic of the runtime's.
  const messages = program.schedules
    .filter(({ topic }) => isReserved(topic))
    .flatMap(({ name, topic, target }) =>
      actors
        .filter((actor) => (target ? actor.name === target.agent : actor.on.some((heard) => matches(heard, topic))))
        .map(({ name: to }) => ({ from: `schedule:${name}`, to, via: parsePattern(topic) })),
    )
  const edges = dedupe([...outputs.flatMap(edgesOf), ...messages])

  return {
    actors,
    ...(capabilities.length > 0 && { capabilities }),
    schedules: listSchedules(program, now),
    topics: [...new Set(program.topics.map(({ template }) => template))],
    edges,
    cycles: cyclesOf(edges),
    unheard: outputs.filter((output) => edgesOf(output).length === 0),
    ...(program.offers?.length && { mcp: program.offers }),
    ignored: program.ignored,
  }
}

/** Each schedule with its first run after `now`. */
const listSchedules = ({ schedules }: Program, now: number): Info["schedules"] =>
  schedules.map((schedule) => {
    const { name, expression: cron, timeZone, topic } = schedule
    return { name, cron, timeZone, topic, next: nextRun(schedule, now) }
  })

/** A program's schedules, for an operator. */
export interface ScheduleCalls {
  /** Soonest first. */
  readonly list: Effect.Effect<Info["schedules"]>
  /** Fires a schedule once, in addition to its regular runs. */
  run(name: string, options?: Idempotent): Effect.Effect<Receipt, EvaError>
}

export const makeScheduleCalls: Effect.Effect<ScheduleCalls, never, Generation | EventLog | Executor> = Effect.map(
  Effect.all([Generation, EventLog, Executor]),
  ([{ program }, log, { now }]) => ({
    list: Effect.sync(() => listSchedules(program, now()).toSorted((a, b) => a.next - b.next)),
    run(name, options = {}) {
      const schedule = program.schedules.find((each) => each.name === name)
      if (schedule)
        return Effect.flatMap(
          attempt(() => parseFields("The options", options, { idempotencyKey: ifGiven(parseIdempotencyKey) })),
          // The log stores an ID once, so the event is its own record.
          ({ idempotencyKey: key }) =>
            runNow(log, schedule, now(), key ? EventId.parse(`sr_${derivedId(name, key)}`) : undefined),
        )
      const hint = didYouMean(
        String(name),
        program.schedules.map((each) => each.name),
      )
      return notFound(`There is no schedule ${quote(String(name))}.${hint}`)
    },
  }),
)
