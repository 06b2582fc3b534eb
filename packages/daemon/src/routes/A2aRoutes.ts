import { loadA2aServer } from "@evabus/adapter-a2a"
import { Generation } from "@evabus/agent-runtime"
import { type A2aOffer, EvaError } from "@evabus/core"
import { Executor } from "@evabus/scheduler"
import { Sessions } from "@evabus/session"
import * as Effect from "effect/Effect"
import type { HttpServerRequest } from "effect/http/HttpServerRequest"
import { jsonUnsafe } from "effect/http/HttpServerResponse"
import { type Admit, cutOff, hostOf } from "../access/Access.ts"
import { readJson } from "../http/Body.ts"
import { relay } from "./ProtocolRoutes.ts"
import { type Answer, pathOf, type Router } from "../http/Router.ts"

const CARD_PATH = "/.well-known/agent-card.json"
const JSON_TYPE = /^application\/(?:a2a\+)?json\s*(?:;|$)/iu

interface Settings {
  readonly admit: Admit
  readonly basePath: string
  readonly closing: Effect.Effect<never, EvaError>
  readonly maxBodyBytes: number
}

const loaded = Effect.tryPromise({ try: loadA2aServer, catch: EvaError.from })

/** Serves the card and the JSON-RPC endpoint of each agent that has `a2a`. */
export const makeA2aRouter: (settings: Settings) => Effect.Effect<Router, never, Executor | Generation | Sessions> =
  Effect.fnUntraced(function* ({ admit, basePath, closing, maxBodyBytes }) {
    const [sessions, { run, redact }, { program }] = [yield* Sessions, yield* Executor, yield* Generation]
    const { a2a: offers = [] } = program

    const baseUrlOf = ({ publicUrl }: A2aOffer, request: HttpServerRequest): string => {
      if (publicUrl) return publicUrl.replace(/\/+$/u, "")
      const { source, headers } = request
      const isSecure =
        headers["x-forwarded-proto"] === "https" || (source instanceof Request && source.url.startsWith("https:"))
      return `${isSecure ? "https" : "http"}://${hostOf(request)}${basePath}`
    }

    const card = (offer: A2aOffer, request: HttpServerRequest): Answer =>
      Effect.map(loaded, ({ cardJson }) => jsonUnsafe(cardJson(offer, baseUrlOf(offer, request))))

    const call = Effect.fnUntraced(function* (offer: A2aOffer, request: HttpServerRequest) {
      const fileBytes = sessions.fileBytes(offer.agent)
      const caller = yield* admit(request, ["operator", "user", "scoped"], { fileBytes })
      const [{ serveRequest, unreadable }, end] = [yield* loaded, cutOff(caller, closing)]
      // The SDK copies a message as it reads it.
      const rules = { maxBytes: maxBodyBytes, fileBytes, budget: "lasting", copies: 3, jsonType: JSON_TYPE } as const
      const version =
        request.headers["a2a-version"] ?? new URLSearchParams(request.url.split("?")[1]).get("A2A-Version") ?? undefined
      const given = {
        offer,
        version,
        sessions,
        run,
        redact,
        principal: caller.principal,
        baseUrl: baseUrlOf(offer, request),
      }
      const response = yield* readJson(request, rules).pipe(
        Effect.flatMap((body) =>
          Effect.tryPromise({ try: (signal) => serveRequest({ ...given, body, signal }), catch: EvaError.from }),
        ),
        Effect.catchIf(
          ({ kind }) => kind === "invalid_argument",
          (error) => Effect.succeed(unreadable(error)),
        ),
        Effect.raceFirst(end),
      )
      return relay(response, end)
    })

    const answers = new Map<string, (request: HttpServerRequest) => Answer>()
    for (const offer of offers) {
      const path = `/a2a/${offer.agent}`
      answers.set(`POST ${path}`, (request) => call(offer, request))
      for (const at of offers.length === 1 ? [path, ""] : [path])
        answers.set(`GET ${at}${CARD_PATH}`, (request) => card(offer, request))
    }
    return {
      routes: [...answers.keys()],
      answer: (request) => answers.get(`${request.method} ${pathOf(request).replace(/\/$/u, "")}`)?.(request),
    }
  })
