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
  invalid,
  isOperator,
  parseCount,
  parseFields,
  Principal,
  quote,
  tenantField,
} from "@evabus/core"
import { Executor, nextRun, parseTimetable } from "@evabus/scheduler"
import { entering } from "@evabus/session"
import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import { lateServicesOf } from "./Outbound.ts"
import type { ChannelSpec } from "./Spec.ts"

const DEFAULT_PER_USER = 20
const MAX_MESSAGE_CHARACTERS = 2000
const ID_CHARACTERS = 8

export interface ReminderOptions {
  /** The most that one user may have. Defaults to 20. */
  readonly perUser?: number | undefined
}

const text = (description: string): Schema.optionalKey<Schema.String> =>
  Schema.optionalKey(Schema.String.annotate({ description }))

export const When = Schema.Struct({
  message: Schema.NonEmptyString.check(Schema.isMaxLength(MAX_MESSAGE_CHARACTERS)).annotate({
    description: "What you will be told then, such as: Remind Ann to send the report.",
  }),
  cron: text("To repeat: five fields, such as 0 9 * * 1."),
  timeZone: text("Of cron: an IANA name. Defaults to UTC."),
  at: text("For once: ISO 8601 with an offset, such as 2030-01-31T09:00:00+01:00."),
  inMinutes: Schema.optionalKey(Schema.Finite.annotate({ description: "For once: this long from now." })),
})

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

interface Reminder extends Omit<typeof Add.Type, "at" | "inMinutes" | "principal"> {
  readonly id: string
  readonly principal: Principal
  /** The session's key, which for a channel's session leads to the next one at its address. */
  readonly key: string | undefined
  readonly due: number
}

type Context = ActorContext<ReadonlyArray<Reminder>>

export const remindersOf = (agent: string): AgentId => AgentId.parse(`${agent}.reminders`)

const nextAfter = ({ cron, timeZone }: { cron: string; timeZone?: string | undefined }, time: number): number =>
  nextRun(parseTimetable("reminder", { cron, timeZone }), time)

const firstDue = ({ cron, timeZone, at, inMinutes }: typeof When.Type, now: number): number => {
  if ([cron, at, inMinutes].filter((each) => each !== undefined).length !== 1)
    throw invalid("Give exactly one of cron, at and inMinutes.")
  if (cron !== undefined) {
    if (cron.trim().split(/\s+/u).length > 5) throw invalid("cron has five fields here, with none for seconds.")
    return nextAfter({ cron, timeZone }, now)
  }
  if (at !== undefined && !/(?:Z|[+-]\d\d:\d\d)$/u.test(at))
    throw invalid("at must end with an offset, such as Z or +01:00.")
  const due = new Date(at ?? now + (inMinutes ?? 0) * 60_000).getTime()
  if (due > now) return due
  throw invalid(`The time must be a valid one after now, which is ${new Date(now).toISOString()}.`)
}

const shown = ({ id, message, cron, timeZone, due }: Reminder): object => ({
  id,
  message,
  ...(cron !== undefined && { cron, timeZone: timeZone ?? "UTC" }),
  next: new Date(due).toISOString(),
})

type Handlers = Pick<ActorOptions<string, ReadonlyArray<Reminder>>, "handle" | "onTimer">

const handlersFor = Effect.fnUntraced(function* (agent: string, perUser: number, channels: ReadonlyArray<ChannelSpec>) {
  const [{ now, run }, generation] = [yield* Executor, yield* Generation]
  const services = lateServicesOf(generation).promise
  const request = toShape(Request)

  const arm = (ctx: Context, reminder: Reminder): void => {
    ctx.state = [...ctx.state, reminder]
    ctx.timer.set(reminder.id, Math.max(0, reminder.due - now()))
  }

  const add = async (ctx: Context, id: string, given: typeof Add.Type): Promise<object> => {
    const { at: _, inMinutes: __, principal: user = parseUser({ id: ctx.key }), ...kept } = given
    const principal = { ...user, ...tenantField(chooseTenant(ctx.tenant, user.tenant)) }
    if (ctx.state.length >= perUser) throw invalid(`A user may have ${perUser} schedules. Remove one first.`)
    const due = firstDue(given, now())
    const [, sessions] = await services
    const session = await run(sessions.get(entering(principal, { isVouchedFor: true }), given.sessionId))
    if (session.agent !== agent) throw invalid(`That session is not one of ${agent}.`)
    const reminder = { ...kept, id, principal, key: session.key, due }
    arm(ctx, reminder)
    return shown(reminder)
  }

  const send = async ({ id: name, due, message, principal, key, sessionId }: Reminder): Promise<unknown> => {
    const [makeArgs, sessions] = await services
    const [id, said] = [`reminder:${name}:${due}`, `[Scheduled earlier, and due now] ${message}`]
    const spec = channels.find(
      (each) => key?.startsWith(`${each.name}:`) && each.agents.some((one) => one.name === agent),
    )
    if (!spec || key === undefined) {
      const sender = isOperator(principal) ? principal : entering(principal, { needsNoToken: true })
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
        if ("add" in asked) return await add(ctx, derivedId(event.id).slice(0, ID_CHARACTERS), asked.add)
        if ("list" in asked) return { schedules: ctx.state.map(shown) }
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
      try {
        // Its ID makes a repeat after a crash a duplicate.
        await send(reminder)
      } catch (thrown) {
        const error = EvaError.from(thrown)
        if (error.retryable) throw error
        return ctx.log.warn(`The schedule ${name} is removed, since its session takes no message: ${error.message}`)
      }
      const { cron, timeZone, due } = reminder
      if (cron !== undefined) arm(ctx, { ...reminder, due: nextAfter({ cron, timeZone }, Math.max(now(), due)) })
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
    const { perUser } = parseFields("reminders", option === true ? {} : option, {
      perUser: (count) => parseCount("reminders.perUser", count ?? DEFAULT_PER_USER),
    })
    const name = remindersOf(agent)
    const actorOf = (handlers: Handlers, maxStateBytes: number): ActorDefinition =>
      actorDefinition(name, { emits: [], state: [], ...handlers }, maxStateBytes, new Findings())!
    return {
      // The real handlers need services, so `open` makes the actor again with them.
      ...actorOf({ handle: () => {} }, Infinity),
      open: Effect.fnUntraced(function* (interests) {
        const { program } = yield* Generation
        return yield* actorOf(yield* handlersFor(agent, perUser, channels), program.maxPayloadBytes).open(interests)
      }),
    }
  })
  return definition ? [definition] : []
}
