import { type Definitions, type Findings, members } from "@evabus/agent-runtime"
import { type ChannelSpec, findChannel, handoverTo } from "@evabus/channel"
import {
  AgentId,
  asGiven,
  DEFAULT_MAX_PAYLOAD_BYTES,
  encodeJson,
  ifGiven,
  invalid,
  parseFields,
  parseKey,
} from "@evabus/core"
import { isSchedule, type MessageScheduleOptions, parseTimetable, type Schedule } from "@evabus/scheduler"
import { scheduleTopic } from "@evabus/session"
import * as Predicate from "effect/Predicate"
import * as Record from "effect/Record"
import type { TopLevelAgent } from "./Agents.ts"

const hasMessage = (schedule: unknown): schedule is { readonly options: MessageScheduleOptions } =>
  isSchedule(schedule) && Predicate.hasProperty(schedule.options, "message")

const parse = (
  name: AgentId,
  agent: AgentId | undefined,
  schedule: unknown,
  channels: ReadonlyArray<ChannelSpec>,
): Schedule => {
  if (!hasMessage(schedule)) {
    throw invalid(
      "An agent's schedule is defineSchedule({ cron, message }). One with a topic goes in the project's schedules.",
    )
  }
  const { message, key, channel, target } = parseFields("A schedule with a message", schedule.options, {
    cron: asGiven,
    timeZone: asGiven,
    catchUp: asGiven,
    message(text) {
      if (typeof text !== "string" || text.trim() === "") throw invalid("message must be text that is not empty.")
      return text
    },
    key: ifGiven(parseKey),
    channel: (given) => given,
    target: asGiven,
  })
  const timetable = parseTimetable(name, schedule.options)

  if (channel !== undefined) {
    if (key !== undefined) throw invalid("key has no effect beside channel, whose receive chooses the session.")
    return { ...timetable, ...handoverTo(findChannel(channels, channel, agent), { message, target }) }
  }
  if (target !== undefined) throw invalid("target needs a channel.")
  if (!agent) throw invalid("message needs a channel here. Name one, or move this to an agent's schedules.")
  return {
    ...timetable,
    topic: scheduleTopic(agent),
    target: { agent },
    key: key || undefined,
    json: encodeJson("message", message, DEFAULT_MAX_PAYLOAD_BYTES),
  }
}

/** Makes ordinary schedules of those that have a `message`, and leaves those that name a topic to the bus. */
export const compileSchedules = (
  { schedules: own }: Definitions,
  agents: ReadonlyArray<TopLevelAgent>,
  channels: ReadonlyArray<ChannelSpec>,
  findings: Findings,
): { withMessage: Array<Schedule>; withTopic: Definitions["schedules"] } => {
  const taken = new Set(Object.keys(own ?? {}))
  const withMessage = [
    ...members({ findings, path: [] }, "schedules", Predicate.isObject(own) ? own : {}, (schedule, name) =>
      hasMessage(schedule) ? parse(AgentId.parse(name), undefined, schedule, channels) : undefined,
    ),
    ...agents.flatMap(({ name: agent, options, path }) =>
      members({ findings, path }, "schedules", options.schedules, (schedule, short) => {
        const name = AgentId.parse(`${agent}.${short}`)
        if (taken.has(name)) throw invalid(`Two schedules are named ${name}. Rename one.`)
        taken.add(name)
        return parse(name, agent, schedule, channels)
      }),
    ),
  ].map(([, schedule]) => schedule)
  return { withMessage, withTopic: Predicate.isObject(own) ? Record.filter(own, (each) => !hasMessage(each)) : own }
}
