import { type Inspected, makeInspection } from "@evabus/admin"
import { ConsoleLinkApi, ConsoleSignInApi, InspectApi } from "@evabus/api"
import { asGiven, attempt, denied, EvaError, EventId, invalid, parseFields, topic } from "@evabus/core"
import { EventLog } from "@evabus/eventbus"
import { Executor } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { redirect } from "effect/http/HttpServerResponse"
import { issuePass, readPass } from "../access/Passes.ts"
import { implement, pathOf, type Route, type Router } from "../http/Router.ts"
import { deliveryFor, eventFor, letterFor } from "../access/ShownErrors.ts"

const FOLDER = "/console/"
const SIGNED_IN = topic("/eva/console/signed-in")

const spent = (what: string): EvaError =>
  new EvaError({ kind: "unauthenticated", message: `This link ${what}. Run "eva console" for a new one.` })

export const makeConsoleRoutes = Effect.fnUntraced(function* (
  operatorToken: string,
): Effect.fn.Return<ReadonlyArray<Route>, never, Inspected> {
  const [log, { now, redact }, inspector] = [yield* EventLog, yield* Executor, yield* makeInspection]
  return [
    ...implement(InspectApi, ["operator"], {
      history: ({ caller, query }) =>
        Effect.map(inspector.history(query), (page) => ({
          ...page,
          items: page.items.map((event) => eventFor(caller.principal, event, redact)),
        })),
      instances: ({ params, query }) => inspector.instances(params.actor, query),
      timers: ({ query }) => inspector.timers(query),
      explain: ({ caller: { principal }, query: { id, ...options } }) =>
        Effect.map(inspector.explain(id, options), (events) => ({
          events: events.map((event) => ({
            ...eventFor(principal, event, redact),
            deliveries: event.deliveries.map((delivery) => deliveryFor(principal, delivery, redact)),
          })),
        })),
      key: ({ caller: { principal }, query: { key, ...options } }) =>
        Effect.map(inspector.key(key, options), ({ unfinished, events, deadLetters, ...rest }) => ({
          ...rest,
          unfinished: unfinished.map((delivery) => deliveryFor(principal, delivery, redact)),
          events: { ...events, items: events.items.map((event) => eventFor(principal, event, redact)) },
          deadLetters: {
            ...deadLetters,
            items: deadLetters.items.map((letter) => letterFor(principal, letter, redact)),
          },
        })),
      activity: () => inspector.activity,
    }),
    ...implement(ConsoleLinkApi, ["operator"], {
      create: ({ caller }) => {
        // Or a pass could renew itself for ever.
        if (caller.revoked) return denied("A link takes the operator's own token, not a console's.")
        const { token, expiresAt } = issuePass(operatorToken, "link", now())
        // In the fragment, which reaches no proxy's log and no link preview.
        return Effect.succeed({ path: `${FOLDER}#/sign-in?code=${token}`, expiresAt })
      },
    }),
    ...implement(ConsoleSignInApi, "anyone", {
      signIn: Effect.fnUntraced(function* ({ payload }) {
        yield* attempt(() => parseFields("A sign-in", payload, { code: asGiven }))
        if (typeof payload.code !== "string") return yield* invalid("A sign-in needs the code of a link, as text.")
        const link = readPass(operatorToken, "link", payload.code, now())
        if (!link) return yield* spent("has expired, or is not this daemon's")
        // The log stores an ID once, and that is what makes a link good for one use.
        const id = EventId.parse(`sign-in:${link.nonce}`)
        const [receipt] = yield* log.append([{ topic: SIGNED_IN, id, json: "null", source: "eva", hops: 0 }])
        return receipt!.duplicate ? yield* spent("was used already") : issuePass(operatorToken, "console", now())
      }),
    }),
  ]
})

// Relative, so that it holds behind a proxy that adds a path.
const toFolder = Effect.succeed(redirect("console/"))

/** By path, where `*` stands for the rest of it. */
const pages = new Map<string, Router["answer"]>([
  ["/", ({ headers }) => (headers["accept"]?.includes("text/html") ? toFolder : undefined)],
  ["/console", () => toFolder],
  [
    `${FOLDER}*`,
    (request) =>
      Effect.flatMap(
        Effect.promise(() => import("./ConsoleFiles.ts")),
        ({ serveFile }) => serveFile(pathOf(request).slice(FOLDER.length) || "index.html"),
      ),
  ],
])

/** Serves the console's files, which hold no data. */
export const consolePages: Router = {
  routes: [...pages.keys()].map((path) => `GET ${path}`),
  answer(request) {
    if (request.method !== "GET" && request.method !== "HEAD") return undefined
    const path = pathOf(request)
    return pages.get(path.startsWith(FOLDER) ? `${FOLDER}*` : path)?.(request)
  },
}
