import { type AcpOverHttp, loadAcp } from "@evabus/adapter-acp"
import { loadMcpServer } from "@evabus/adapter-mcp"
import { Generation } from "@evabus/agent-runtime"
import { EvaError, isAnonymous, type McpOffer, overlaps, parsePattern, sessionMethods } from "@evabus/core"
import { Executor } from "@evabus/scheduler"
import { callsAs, errorFor, type Run, Sessions } from "@evabus/session"
import * as Effect from "effect/Effect"
import type { HttpServerRequest } from "effect/http/HttpServerRequest"
import * as ServerResponse from "effect/http/HttpServerResponse"
import * as Stream from "effect/Stream"
import { type Admit, type Caller, cutOff } from "../access/Access.ts"
import { readJson } from "../http/Body.ts"
import { pathOf, type Router } from "../http/Router.ts"
import type { ScopedBus } from "../access/ScopedBus.ts"

type Protocol = (request: Request, body: unknown, caller: Caller) => Promise<Response>

/** Editors' connections, which outlive a reload. */
export interface Editors {
  readonly sessions: Sessions["Service"]
  server?: AcpOverHttp
}

interface Settings {
  readonly editors: Editors
  readonly admit: Admit
  readonly busOf: (caller: Caller) => ScopedBus
  readonly closing: Effect.Effect<never, EvaError>
  readonly maxBodyBytes: number
}

/** Only which tools a user is shown. `Sessions` and `scopedBus` decide each call. */
const isUsable = ({ kind, target }: McpOffer, { principal, scope }: Caller, sessions: Sessions["Service"]): boolean => {
  const { names = [], publish = [] } = scope ?? {}
  if (kind === "agent") return !sessions.refusal(principal, target)
  if (kind !== "topic") return names.includes(target)
  return publish.some((pattern) => overlaps(parsePattern(pattern), parsePattern(target.replaceAll(/\{\w+\}/gu, "*"))))
}

/** Sends a response as it comes, until `end` fails. */
export const relay = (
  { body, status, headers }: Response,
  end: Effect.Effect<never, EvaError>,
): ServerResponse.HttpServerResponse => {
  const options = { status, headers: Object.fromEntries(headers) }
  if (!body) return ServerResponse.empty(options)
  const bytes = Stream.fromReadableStream({ evaluate: () => body, onError: EvaError.from })
  // Servers hold headers back until the first write.
  return ServerResponse.stream(
    Stream.prepend(Stream.interruptWhen(bytes, Effect.ignore(end)), [new Uint8Array()]),
    options,
  )
}

/** Serves `/acp` and `/mcp`, acting for the caller. */
export const makeProtocolRouter: (
  settings: Settings,
) => Effect.Effect<Router, never, Executor | Generation | Sessions> = Effect.fnUntraced(function* ({
  admit,
  busOf,
  closing,
  maxBodyBytes,
  editors,
}) {
  const [sessions, { run, redact }, { program }] = [yield* Sessions, yield* Executor, yield* Generation]
  // Both protocols pass an error's message on to the caller.
  const runFor =
    ({ principal }: Caller): Run =>
    (work) =>
      run(work).catch((thrown: unknown) => Promise.reject(new EvaError(errorFor(principal, thrown, redact))))

  const acp: Protocol = async (request, body, caller) => {
    const { principal, scope } = caller
    const { AcpOverHttp } = await loadAcp()
    const agent = new URL(request.url).searchParams.get("agent") ?? undefined
    const whole = body === undefined ? request : new Request(request, { method: "POST", body: JSON.stringify(body) })
    // A connection keeps the rights that it was opened with, so only a caller with those same rights may use it.
    const rights = JSON.stringify([
      principal.id,
      principal.tenant,
      principal.roles,
      principal.attributes,
      scope && (scope.names ?? []),
    ])
    return (editors.server ??= new AcpOverHttp()).fetch(whole, rights, {
      eva: sessionMethods(callsAs(editors.sessions, principal, runFor(caller))),
      agent,
    })
  }

  const mcp: Protocol = async (request, body, caller) => {
    const [own, call] = [busOf(caller), runFor(caller)]
    return (await loadMcpServer()).serveRequest(request, body, {
      offers: (program.offers ?? []).filter((offer) => caller.kind === "operator" || isUsable(offer, caller, sessions)),
      isAnonymous: isAnonymous(caller.principal),
      eva: {
        ...sessionMethods(callsAs(sessions, caller.principal, call)),
        publish: (events) => call(own.publish(events)),
        invoke: (invocation) => call(own.invoke(invocation)),
        cancel: (requestId) => call(own.cancel(requestId)),
      },
    })
  }

  // Each SDK copies a message as it checks it.
  const rules = { maxBytes: maxBodyBytes, budget: "lasting", copies: 3 } as const
  const answer = Effect.fnUntraced(function* (protocol: Protocol, request: HttpServerRequest) {
    const caller = yield* admit(request, ["operator", "user", "scoped"])
    const { method, headers, url } = request
    const body = method === "POST" ? yield* readJson(request, rules) : undefined
    const end = cutOff(caller, closing)
    const response = yield* Effect.tryPromise({
      try: (signal) => protocol(new Request(`http://localhost${url}`, { method, headers, signal }), body, caller),
      catch: EvaError.from,
    }).pipe(Effect.raceFirst(end))
    return relay(response, end)
  })

  const protocols = new Map([
    ["/acp", acp],
    ["/mcp", mcp],
  ])
  return {
    routes: [...protocols.keys()].map((path) => `* ${path}`),
    answer(request) {
      const protocol = protocols.get(pathOf(request))
      return protocol && answer(protocol, request)
    },
  }
})
