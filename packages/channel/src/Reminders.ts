import {
  type ActorContext,
  actorDefinition,
  type ActorDefinition,
  type ActorOptions,
  derivedId,
  Findings,
  type FindingsAt,
  Generation,
  toShape,
} from "@evabus/agent-runtime"
import { parseUser } from "@evabus/auth"
import {
  AgentId,
  chooseTenant,
  EvaError,
  expectKeys,
  ifGiven,
  invalid,
  isOperator,
  parseCount,
  parseFields,
  Principal,
  quote,
  REMINDERS,
  type StoredSchedule,
  tenantField,
} from "@evabus/core"
import { Executor, nextRun, parseTimetable } from "@evabus/scheduler"
import { withAdmission } from "@evabus/session"
import * as DateTime from "effect/DateTime"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import * as Schema from "effect/Schema"
import { lateServicesOf } from "./Outbound.ts"
import type { ChannelSpec } from "./Spec.ts"

const DEFAULT_PER_USER = 20
const DEFAULT_MIN_MINUTES = 5
const MINUTE_MILLIS = 60_000
/** Enough for all the runs of an hour, where short gaps show. */
const RUNS_COMPARED = 60
const ISO_TIME = /^\d{4}-\d\d-\d\dT\d\d:\d\d/u
const MAX_MESSAGE_CHARACTERS = 2000
const ID_CHARACTERS = 12

export interface ReminderOptions {
  /** The most that one user may have. Defaults to 20. */
  readonly perUser?: number | undefined
  /** The least time between two runs of a `cron`. Defaults to 5. */
  readonly minMinutes?: number | undefined
  /** For a user whose own is not known. Without it, the model asks them. */
  readonly timeZone?: string | undefined
}

interface Limits {
  readonly perUser: number
  readonly minMinutes: number
  readonly timeZone: string | undefined
}

type Timetable = ReturnType<typeof parseTimetable>

const parseTimeZone = (timeZone: string): string => {
  if (typeof timeZone === "string" && Option.isSome(DateTime.zoneMakeNamed(timeZone))) return timeZone
  throw invalid(`timeZone must be an IANA name such as Europe/Paris, and not ${quote(String(timeZone))}.`)
}

const text = (description: string): Schema.optionalKey<Schema.String> =>
  Schema.optionalKey(Schema.String.annotate({ description }))

export const When = Schema.Struct({
  message: Schema.NonEmptyString.check(Schema.isMaxLength(MAX_MESSAGE_CHARACTERS)).annotate({
    description: "What you will be told then, such as: Remind Ann to send the report.",
  }),
  cron: text("To repeat: five fields, such as 0 9 * * 1."),
  timeZone: text("Of cron or at: an IANA name. Leave it out unless the user has told you theirs."),
  at: text("For once: a time on the user's clock, such as 2030-01-31T09:00. schedule_list tells today's date."),
  inMinutes: Schema.optionalKey(Schema.Finite.annotate({ description: "For once: this long from now." })),
})
type When = typeof When.Type

const Add = Schema.Struct({
  ...When.fields,
  sessionId: Schema.String,
  /** Whom its turns act for. Defaults to the user whose ID is the invocation's key, with no roles. */
  principal: Schema.optionalKey(Principal),
})
const Request = Schema.Union([
  Schema.Struct({ add: Add }),
  Schema.Struct({ remove: Schema.String }),
  Schema.Struct({ list: Schema.Literal(true) }),
])

type Context = ActorContext<ReadonlyArray<StoredSchedule>>

export const remindersOf = (agent: string): AgentId => AgentId.parse(agent + REMINDERS)

/** The least time between two of its next runs. */
const shortestGap = (timetable: Timetable, first: number): number => {
  let least = Infinity
  for (let [count, time] = [0, first]; count < RUNS_COMPARED; count++) {
    const next = nextRun(timetable, time)
    ;[least, time] = [Math.min(least, next - time), next]
  }
  return least
}

const firstDue = ({ cron, timeZone, at, inMinutes }: When, now: number, minMinutes: number): number => {
  if ([cron, at, inMinutes].filter((each) => each !== undefined).length !== 1)
    throw invalid("Give exactly one of cron, at and inMinutes.")
  const isLocal = at !== undefined && !/T.*(?:Z|[+-]\d\d:\d\d)$/u.test(at)
  if ((cron !== undefined || isLocal) && timeZone === undefined)
    throw invalid("The user's time zone is not known. Ask them, and give it as timeZone.")
  if (cron !== undefined) {
    if (cron.trim().split(/\s+/u).length > 5) throw invalid("cron has five fields here, with none for seconds.")
    const timetable = parseTimetable("reminder", { cron, timeZone })
    const first = nextRun(timetable, now)
    if (shortestGap(timetable, first) >= minMinutes * MINUTE_MILLIS) return first
    throw invalid(`A schedule's runs must be at least ${minMinutes} minutes apart.`)
  }
  if (at !== undefined && !ISO_TIME.test(at)) throw invalid("at must be a time such as 2030-01-31T09:00.")
  const exact: Option.Option<DateTime.DateTime> = isLocal
    ? DateTime.makeZoned(`${at}Z`, { timeZone, adjustForTimeZone: true })
    : DateTime.make(at ?? now + Math.ceil((inMinutes ?? 0) * MINUTE_MILLIS))
  const due = Option.match(exact, { onNone: () => 0, onSome: DateTime.toEpochMillis })
  if (due > now) return due
  throw invalid(`The time must be a valid one after now, which is ${new Date(now).toISOString()}.`)
}

const shown = ({ id, message, cron, timeZone, due }: StoredSchedule): object => ({
  id,
  message,
  cron,
  timeZone,
  next: new Date(due).toISOString(),
})

type Handlers = Pick<ActorOptions<string, ReadonlyArray<StoredSchedule>>, "handle" | "onTimer">

const handlersFor = Effect.fnUntraced(function* (agent: string, limits: Limits, channels: ReadonlyArray<ChannelSpec>) {
  const [{ now, run }, generation] = [yield* Executor, yield* Generation]
  const services = lateServicesOf(generation).promise
  const request = toShape(Request)

  const arm = (ctx: Context, reminder: StoredSchedule): void => {
    ctx.state = [...ctx.state, reminder]
    ctx.timer.set(reminder.id, Math.max(0, reminder.due - now()))
  }

  const add = async (ctx: Context, id: string, given: typeof Add.Type): Promise<object> => {
    const { at: _, inMinutes: __, principal: user = parseUser({ id: ctx.key }), ...kept } = given
    const principal = { ...user, ...tenantField(chooseTenant(ctx.tenant, user.tenant)) }
    if (user.id !== ctx.key) throw invalid("The invocation's key must be the ID of principal.")
    if (ctx.state.length >= limits.perUser)
      throw invalid(`A user may have ${limits.perUser} schedules. Remove one first.`)
    const own = user.attributes?.["timeZone"]
    const named = given.timeZone ?? (typeof own === "string" ? own : limits.timeZone)
    const zone = named === undefined ? {} : { timeZone: parseTimeZone(named) }
    const due = firstDue({ ...given, ...zone }, now(), limits.minMinutes)
    const [, sessions] = await services
    const session = await run(sessions.get(withAdmission(principal, { isVouchedFor: true }), given.sessionId))
    if (session.agent !== agent) throw invalid(`That session is not one of ${agent}.`)
    const reminder = { ...kept, ...zone, id, principal, key: session.key, due }
    arm(ctx, reminder)
    return shown(reminder)
  }

  const channelOf = (key: string | undefined): ChannelSpec | undefined =>
    channels.find(({ name, agents }) => key?.startsWith(`${name}:`) && agents.some((each) => each.name === agent))

  /** The schedule's user with the rights that its channel gives them now, if it still lets them in. */
  const currentUser = async ({ principal, key }: StoredSchedule): Promise<Principal | undefined> => {
    const reauthorize = channelOf(key)?.definition.options.reauthorize
    if (!reauthorize) return principal
    const found = await reauthorize(principal)
    if (!found || found.id !== principal.id || found.tenant !== principal.tenant) return undefined
    return parseUser(found)
  }

  const send = async ({ id: name, due, message, principal, key, sessionId }: StoredSchedule): Promise<unknown> => {
    const [makeArgs, sessions] = await services
    const [id, said] = [`reminder:${name}:${due}`, `[Scheduled earlier, and due now] ${message}`]
    const spec = channelOf(key)
    if (!spec || key === undefined) {
      const sender = isOperator(principal) ? principal : withAdmission(principal, { needsNoToken: true })
      return run(sessions.send(sender, sessionId, { message: said, id }))
    }
    const { args, commit } = makeArgs(spec, { principal })
    return commit(() =>
      args
        .with({ agent })
        .from(key.slice(spec.name.length + 1))
        .send(said, { id }),
    )
  }

  const handlers: Handlers = {
    async handle(event, ctx) {
      try {
        // The shape was made from this schema.
        const asked = request.parse("The request", event.payload) as typeof Request.Type
        if ("add" in asked) expectKeys("A schedule", Object(event.payload).add, Object.keys(Add.fields))
        if ("add" in asked) return await add(ctx, derivedId(event.id).slice(0, ID_CHARACTERS), asked.add)
        if ("list" in asked) return { now: new Date(now()).toISOString(), schedules: ctx.state.map(shown) }
        if (!ctx.state.some(({ id }) => id === asked.remove))
          throw invalid(`This user has no schedule ${quote(asked.remove)}.`)
        ctx.state = ctx.state.filter(({ id }) => id !== asked.remove)
        ctx.timer.cancel(asked.remove)
        return { removed: asked.remove }
      } catch (thrown) {
        // A user's slip is no dead letter.
        const error = EvaError.from(thrown)
        if (error.retryable) throw error
        return { refused: error.message }
      }
    },
    async onTimer({ name }, ctx) {
      const reminder = ctx.state.find(({ id }) => id === name)
      if (!reminder) return
      ctx.state = ctx.state.filter((each) => each !== reminder)
      const principal = await currentUser(reminder)
      if (!principal)
        return ctx.log.warn(`The schedule ${name} is removed, since its channel no longer lets its user in.`)
      try {
        // Its ID makes a repeat after a crash a duplicate.
        await send({ ...reminder, principal })
      } catch (thrown) {
        const error = EvaError.from(thrown)
        if (error.retryable) throw error
        return ctx.log.warn(`The schedule ${name} is removed, since its session takes no message: ${error.message}`)
      }
      const { cron, timeZone, due } = reminder
      if (cron === undefined) return
      arm(ctx, { ...reminder, due: nextRun(parseTimetable("reminder", { cron, timeZone }), Math.max(now(), due)) })
    },
  }
  return handlers
})

/** The actor that keeps an agent's run-time schedules. Each user is an instance, and each schedule a named timer. */
export const reminderDefinitions = (
  agent: string,
  option: boolean | ReminderOptions | undefined,
  channels: ReadonlyArray<ChannelSpec>,
  { findings, path }: FindingsAt,
): Array<ActorDefinition> => {
  if (option === undefined || option === false) return []
  const definition = findings.at(...path)("reminders", (): ActorDefinition => {
    const limits = parseFields("reminders", option === true ? {} : option, {
      perUser: (count) => parseCount("reminders.perUser", count ?? DEFAULT_PER_USER),
      minMinutes: (count) => parseCount("reminders.minMinutes", count ?? DEFAULT_MIN_MINUTES),
      timeZone: ifGiven(parseTimeZone),
    })
    const name = remindersOf(agent)
    const actorOf = (handlers: Handlers, maxStateBytes: number): ActorDefinition =>
      actorDefinition(name, { emits: [], state: [], ...handlers }, maxStateBytes, new Findings())!
    return {
      // The real handlers need services, so `open` makes the actor again with them.
      ...actorOf({ handle: () => {} }, Infinity),
      open: Effect.fnUntraced(function* (interests) {
        const { program } = yield* Generation
        return yield* actorOf(yield* handlersFor(agent, limits, channels), program.maxPayloadBytes).open(interests)
      }),
    }
  })
  return definition ? [definition] : []
}
