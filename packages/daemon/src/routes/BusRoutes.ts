import type { Bus } from "@evabus/agent-runtime"
import { ActorsApi, Api, DeadLettersApi, EventsApi, type Failure, HealthApi, RuntimeApi, WorkersApi } from "@evabus/api"
import {
  asGiven,
  attempt,
  EvaError,
  type InTenant,
  invalid,
  isEvaError,
  isList,
  type Json,
  MAX_EVENTS_PER_PUBLISH,
  parseFields,
  type PublishInput,
  type Receipt,
} from "@evabus/core"
import * as Effect from "effect/Effect"
import * as OpenApi from "effect/http-api/OpenApi"
import { type Caller, cutOff } from "../access/Access.ts"
import { isCloudEvent, publishCloudEvents } from "./CloudEvents.ts"
import { publishEach } from "./Publishing.ts"
import { type Call, implement, type Route, withKey } from "../http/Router.ts"
import type { ScopedBus } from "../access/ScopedBus.ts"
import { streamResponse } from "../http/Streams.ts"

/** How long an invocation may still take once the server is closing. Its work goes on; only the wait ends. */
export const INVOKE_GRACE_MILLIS = 2000

type Publication = PublishInput | ReadonlyArray<PublishInput>
type Receipts = Receipt | ReadonlyArray<Receipt>

const eventsOf = (publication: Publication): ReadonlyArray<PublishInput> =>
  isList(publication) ? publication : [publication]

const shapedLike = (publication: Publication, receipts: ReadonlyArray<Receipt>): Receipts =>
  isList(publication) ? receipts : receipts[0]!

const publishBatch = (
  bus: ScopedBus,
  batch: ReadonlyArray<Publication>,
  shown: Call<never>["shown"],
): Effect.Effect<ReadonlyArray<Receipts | Failure>, EvaError> => {
  if (!isList(batch) || batch.length > MAX_EVENTS_PER_PUBLISH) {
    return invalid(`A batch must be an array of at most ${MAX_EVENTS_PER_PUBLISH} events, or arrays of events.`)
  }
  return Effect.map(publishEach(bus, batch.map(eventsOf)), (outcomes) =>
    outcomes.map((outcome, index) =>
      isEvaError(outcome) ? { error: shown(outcome) } : shapedLike(batch[index]!, outcome),
    ),
  )
}

const notReady = (): EvaError =>
  new EvaError({ kind: "unavailable", message: "The daemon is not ready: it is closing, or cannot write to storage." })

/** An instance's state as one caller may see it. */
export type StateFor = (
  caller: Caller,
  actor: string,
  instance: InTenant & { readonly key?: string },
) => Effect.Effect<Json, EvaError>

interface Settings {
  /** The bus as one caller has it. */
  readonly busOf: (caller: Caller) => ScopedBus
  readonly stateFor: StateFor
  /** Fails when the server begins to close, and so ends whatever waits. */
  readonly closing: Effect.Effect<never, EvaError>
  readonly maxBodyBytes: number
  readonly maxMessageBodyBytes: number
}

/** The routes of the bus. */
export const makeRoutes = (
  bus: Bus["Service"],
  { busOf, stateFor, closing, ...limits }: Settings,
): ReadonlyArray<Route> => {
  const graceOver = Effect.tapError(closing, () => Effect.sleep(INVOKE_GRACE_MILLIS))
  return [
    ...implement(HealthApi, "anyone", {
      health: () => Effect.flatMap(bus.ready, (ready) => (ready ? Effect.succeed({ ready, ...limits }) : notReady())),
    }),
    ...implement(RuntimeApi, ["operator"], {
      info: () => bus.info,
      status: () => bus.status,
      openapi: () => Effect.sync(() => OpenApi.fromApi(Api)),
    }),
    ...implement(EventsApi, ["operator", "scoped"], {
      publish: ({ caller, payload, request }) =>
        isCloudEvent(request)
          ? publishCloudEvents(request, busOf(caller), limits.maxBodyBytes)
          : Effect.map(busOf(caller).publish(eventsOf(payload)), (receipts) => shapedLike(payload, receipts)),
      batch: ({ caller, payload, shown }) => publishBatch(busOf(caller), payload, shown),
      read: ({ caller, query, headers, ...call }) =>
        // An EventSource reconnects to the same URL, so its header outranks the query.
        Effect.map(
          busOf(caller).events({ ...query, after: headers["last-event-id"] ?? query.after }),
          ({ after, stream }) =>
            streamResponse(call, {
              after,
              mayIdle: query.follow ?? true,
              stream,
              cutOff: cutOff(caller, closing),
            }),
        ),
      trace: ({ caller, query }) =>
        Effect.map(busOf(caller).trace(query.id, { tenant: query.tenant }), (events) => ({
          events,
        })),
    }),
    ...implement(ActorsApi, ["operator", "scoped"], {
      invoke: ({ caller, payload }) => Effect.raceFirst(busOf(caller).invoke(payload), cutOff(caller, graceOver)),
      cancel: ({ caller, payload }) =>
        attempt(() => parseFields("A cancellation", payload, { requestId: asGiven, tenant: asGiven })).pipe(
          Effect.andThen(() => busOf(caller).cancel(payload.requestId, { tenant: payload.tenant })),
        ),
      state: ({ caller, params, query }) => Effect.map(stateFor(caller, params.actor, query), (state) => ({ state })),
    }).map((route): Route =>
      route.endpoint === ActorsApi.endpoints.state ? { ...route, audience: ["operator", "user", "scoped"] } : route,
    ),
    ...implement(DeadLettersApi, ["operator", "scoped"], {
      list: ({ caller, query }) => busOf(caller).deadLetters(query),
      retry: ({ caller, params, headers }) => busOf(caller).retryDeadLetter(params.id, withKey({}, headers)),
      drop: ({ caller, params, headers }) => busOf(caller).dropDeadLetter(params.id, withKey({}, headers)),
    }),
    ...implement(WorkersApi, ["operator", "scoped"], {
      pull: ({ caller, params, payload }) =>
        Effect.map(Effect.raceFirst(busOf(caller).pull(params.name, payload), cutOff(caller, closing)), (leases) => ({
          leases,
        })),
      ack: ({ caller, params, payload }) =>
        Effect.map(busOf(caller).ack(params.name, payload), (receipts) => ({ receipts })),
      nack: ({ caller, params, payload }) => busOf(caller).nack(params.name, payload),
    }),
  ]
}
