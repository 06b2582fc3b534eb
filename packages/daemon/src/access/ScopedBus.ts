import { type Bus, type Sender, userSource } from "@evabus/agent-runtime"
import {
  attempt,
  chooseTenant,
  conflict,
  covers,
  type DeadLetterPage,
  type DeadLetterQuery,
  denied,
  EvaError,
  type Event,
  type InTenant,
  type InvokeInput,
  type InvokeResponse,
  isEvaError,
  isReserved,
  isWithin,
  overlaps,
  parsePattern,
  parseTopic,
  type Principal,
  quote,
  targetField,
  tenantLimitOf,
  type TokenScope,
  type Topic,
} from "@evabus/core"
import { notGranted, type Sessions } from "@evabus/session"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import * as Predicate from "effect/Predicate"
import * as Stream from "effect/Stream"

/** The part of the bus that a token's scope can open. */
export type ScopedBus = Omit<Bus["Service"], "info" | "status" | "ready" | "maxPayloadBytes">

/** A field of a body that nobody has checked yet. What is no object, the bus refuses. */
const field = (body: unknown, name: string): unknown => (Predicate.hasProperty(body, name) ? body[name] : undefined)

const within = (patterns: ReadonlyArray<string> = []): ((topic: Topic) => boolean) => {
  const parsed = patterns.map(parsePattern)
  return (topic) => !isReserved(topic) && parsed.some((pattern) => covers(pattern, topic))
}

/** The bus suggests a name from all that there are, and a scoped token must learn none but its own. */
const withoutHint = (error: EvaError): EvaError =>
  error.kind === "not_found"
    ? new EvaError({ ...error.toJSON(), message: error.message.replace(/ Did you mean ".*"\?$/u, "") })
    : error

interface Served {
  readonly bus: Bus["Service"]
  readonly sessions: Sessions["Service"]
  /** The channels' names. */
  readonly channels: ReadonlyArray<string>
}

/** `bus` as the holder of a scoped token has it. Every method is written out, so a new method of the bus is not open to tokens by default. */
export const scopedBus = ({ bus, sessions, channels }: Served, principal: Principal, scope: TokenScope): ScopedBus => {
  const sees = within(scope.read)
  const writes = within(scope.publish)

  const isGranted = (name: unknown): name is string => scope.names?.some((granted) => granted === name) ?? false
  /** The scope must grant the name, and if it is an agent's, that agent's `access` must let the holder in. */
  const expectName = (name: unknown): void => {
    const refusal = isGranted(name) ? sessions.refusal(principal, name) : notGranted(name)
    if (refusal) throw refusal
  }
  const expectTopic = (text: unknown): void => {
    const topic = parseTopic(text)
    if (!writes(topic)) throw denied(`This token may not publish to ${quote(topic)}.`)
  }
  /** The key `<channel>:<address>` leads to the conversation of whoever is at that address. */
  const expectKey = (key: unknown): void => {
    if (typeof key === "string" && channels.some((channel) => key.startsWith(`${channel}:`)))
      throw denied(`The key ${quote(key)} is an address on a channel, which no token may use. Choose another.`)
  }
  const expectEvents = (events: unknown): void => {
    for (const event of Array.isArray(events) ? events : []) {
      expectTopic(field(event, "topic"))
      expectKey(field(event, "key"))
      const target = field(event, "target")
      if (target !== undefined) expectName(targetField(target, ["agent", "capability", "adapter"])[1])
    }
  }
  const limit = tenantLimitOf(principal)
  const sender: Sender = { source: userSource(principal.id), tenant: limit, sees }
  const reads = ({ topic, tenant }: Event): boolean => isWithin(limit, tenant) && sees(topic)
  /** Runs `work` for the holder's tenant, unless `query` names another. */
  const inTenant = <Query extends InTenant, A>(
    query: Query,
    work: (query: Query) => Effect.Effect<A, EvaError>,
  ): Effect.Effect<A, EvaError> =>
    Effect.flatMap(
      attempt(() => chooseTenant(limit, query.tenant)),
      (tenant) => work({ ...query, tenant }),
    )

  const guarded = <A>(check: () => void, work: () => Effect.Effect<A, EvaError>): Effect.Effect<A, EvaError> =>
    Effect.mapError(Effect.andThen(attempt(check), work), withoutHint)

  /** Whoever answers on `topic` must be granted too, and a refusal must not say who that is. */
  const invokeByTopic = (request: InvokeInput, topic: string): Effect.Effect<InvokeResponse, EvaError> => {
    let hasResponder = false
    const expectResponder = (name: string): void => {
      if (!isGranted(name)) throw denied(`This token was not granted the name of whoever answers on ${quote(topic)}.`)
      expectName(name)
      hasResponder = true
    }
    return Effect.mapError(bus.invoke(request, { ...sender, expectResponder }), (error) =>
      error.kind === "conflict" && !hasResponder
        ? conflict(`Several hear ${quote(topic)}. Say which should answer, with { agent }.`)
        : error,
    )
  }

  /** Refuses a name that is not granted, and an agent or a subscriber to /eva, whose state and events are the runtime's. */
  const expectPlain = Effect.fnUntraced(function* (name: string) {
    yield* attempt(() => expectName(name))
    const actor = (yield* bus.info).actors.find((each) => each.name === name)
    if (actor?.kind === "agent" || actor?.on.some(isReserved)) {
      yield* denied(`${name} holds the runtime's own events, which only the operator may read.`)
    }
  })

  const expectLetter = Effect.fnUntraced(function* (letter: string) {
    const [, name, seq] = /^(.+):([1-9]\d{0,14})$/u.exec(letter) ?? []
    yield* attempt(() => expectName(name ?? letter))
    const event = yield* bus.events({ after: Number(seq ?? 1) - 1, follow: false }).pipe(
      Effect.flatMap(({ stream }) => Stream.runHead(stream)),
      // Past the log's end there is no event to see.
      Effect.catchIf(
        ({ kind }) => kind === "conflict",
        () => Effect.succeedNone,
      ),
    )
    if (!Option.exists(event, (found) => found.seq === Number(seq) && reads(found))) {
      yield* denied(`This token may not read the event of ${quote(letter)}.`)
    }
  })

  // A page of others' letters is passed over, so that an empty page means that there are no more.
  const deadLetters = (query: DeadLetterQuery): Effect.Effect<DeadLetterPage, EvaError> =>
    Effect.flatMap(bus.deadLetters(query), (page) => {
      const items = page.items.filter(({ event }) => reads(event))
      return items.length === 0 && page.next !== undefined
        ? deadLetters({ ...query, after: page.next })
        : Effect.succeed({ ...page, items })
    }).pipe(
      // A name that nobody has must look like one that has no letters.
      Effect.catchIf(
        ({ kind }) => kind === "not_found",
        () => Effect.succeed({ items: [] }),
      ),
    )

  return {
    publish: (events) =>
      guarded(
        () => expectEvents(events),
        () => bus.publish(events, sender),
      ),
    publishUnsafe(events, done) {
      try {
        expectEvents(events)
      } catch (thrown) {
        return done(EvaError.from(thrown))
      }
      bus.publishUnsafe(events, (result) => done(isEvaError(result) ? withoutHint(result) : result), sender)
    },
    invoke: (request) =>
      guarded(
        () => {
          const [kind, name] = targetField(field(request, "target"), ["agent", "topic", "capability"])
          if (kind === "topic") expectTopic(name)
          else expectName(name)
          expectKey(request.key)
          if (request.replyTo !== undefined) expectTopic(request.replyTo)
        },
        () => ("topic" in request.target ? invokeByTopic(request, request.target.topic) : bus.invoke(request, sender)),
      ),
    cancel: (requestId, options) => bus.cancel(requestId, options, sender),
    state: Effect.fnUntraced(function* (actor, key, options = {}) {
      yield* expectPlain(actor)
      if ((yield* bus.info).actors.find(({ name }) => name === actor)?.tenants === "shared")
        return yield* denied(`All tenants share the state of ${actor}, so only the operator may read it.`)
      return yield* inTenant(options, (own) => Effect.mapError(bus.state(actor, key, own), withoutHint))
    }),
    events: (query) =>
      guarded(
        () => {
          const asked = parsePattern(query.pattern ?? "/**")
          if (isReserved(asked) || !scope.read?.some((pattern) => overlaps(parsePattern(pattern), asked))) {
            throw denied(`This token may read nothing of ${quote(asked)}.`)
          }
        },
        () =>
          Effect.map(
            inTenant(query, (own) => bus.events(own)),
            ({ after, stream }) => ({
              after,
              stream: Stream.filter(stream, reads),
            }),
          ),
      ),
    trace: (eventId, options) => Effect.map(bus.trace(eventId, options, sender), (events) => events.filter(reads)),
    deadLetters: (query) => inTenant(query, deadLetters),
    retryDeadLetter: (letter, options) =>
      Effect.andThen(expectLetter(letter), () => bus.retryDeadLetter(letter, options, sender)),
    dropDeadLetter: (letter, options) =>
      Effect.andThen(expectLetter(letter), () => bus.dropDeadLetter(letter, options, sender)),
    pull: (name, request) =>
      Effect.andThen(expectPlain(name), Effect.mapError(bus.pull(name, request, sender), withoutHint)),
    ack: (name, request) =>
      guarded(
        () => {
          expectName(name)
          expectEvents(field(request, "publish"))
        },
        () => bus.ack(name, request, sender),
      ),
    nack: (name, request) =>
      guarded(
        () => expectName(name),
        () => bus.nack(name, request, sender),
      ),
  }
}
