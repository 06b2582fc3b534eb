import { Admin } from "@evabus/admin"
import { type Actor, Bus, Kernel, lateBound } from "@evabus/agent-runtime"
import { type Eva, type EvaError, expectKeys, type Json, type Redact, type Reloaded } from "@evabus/core"
import type { Database } from "@evabus/eventbus"
import { Tokens } from "@evabus/auth"
import { Sessions } from "@evabus/session"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { adminFacade, inspectFacade, memoryFacade, promiseFacade, scheduleFacade, sessionFacade } from "./Facade.ts"
import { following } from "./Reloader.ts"
import { layerQuiet, type Services } from "./Layers.ts"
import { type Actors, type RuntimeOptions, type Setup, setUp } from "./Setup.ts"
import { chooseStore } from "./Store.ts"
import { supervise } from "./Supervisor.ts"

const HTTP_PORT = 80

export interface ListenOptions {
  /** 0 takes any free port. */
  readonly port: number
  /** Defaults to 127.0.0.1. */
  readonly host?: string | undefined
  /** Names to answer to beside `localhost`, such as a proxy's. */
  readonly allowedHosts?: ReadonlyArray<string> | undefined
}

type StateOf<A> =
  A extends Actor<infer State> ? (unknown extends State ? Json : State extends undefined ? null : State) : Json

/** evabus, running in this process. */
export interface Runtime<A extends Actors = Actors> extends Omit<Eva, "state"> {
  /** An instance's synced state: the initial one if it has handled nothing, and null if the actor keeps none. */
  state<Name extends keyof A & string>(actor: Name, key?: string): Promise<StateOf<A[Name]>>
  state(actor: string, key?: string): Promise<Json>
  /** The whole HTTP API, to mount in a server of your own. */
  fetch(this: void, request: Request): Promise<Response>
  /** Serves the HTTP API until the runtime closes. */
  listen(options: ListenOptions): Promise<{ readonly url: string; readonly token: string }>
  /** Loads the project's folder again, and gives it all new work. It rejects with any problems, and then nothing has changed. */
  reload(): Promise<Reloaded>
  /** Resolves after `close`, and rejects if the runtime had to stop by itself. */
  readonly closed: Promise<void>
  [Symbol.asyncDispose](): Promise<void>
}

/** Starts a runtime on the store, clock and logger that `ports` provides. `load` gives what a reload runs. */
export const startRuntime = async <A extends Actors>(
  setup: Setup,
  ports: Layer.Layer<Database, EvaError>,
  load?: () => Promise<Setup>,
): Promise<{ runtime: Runtime<A>; context: Context.Context<Services> }> => {
  const { reloading, run, afterRestart, close, closed } = await supervise(setup, ports, load)
  const context = reloading.current()
  // A handle that the user keeps, such as a session's, must reach whichever generation is current.
  const latest = context.pipe(
    Context.add(Bus, following(reloading, Bus)),
    Context.add(Kernel, following(reloading, Kernel)),
    Context.add(Sessions, following(reloading, Sessions)),
    Context.add(Admin, following(reloading, Admin)),
    Context.add(Tokens, following(reloading, Tokens)),
  )

  const daemon = async (): Promise<typeof import("@evabus/daemon") & { token: string }> => {
    const module = await import("@evabus/daemon")
    return { ...module, token: await run(module.operatorToken(setup.data, setup.token)) }
  }
  let handler: Promise<(request: Request) => Promise<Response>> | undefined
  afterRestart.add(Effect.sync(() => (handler = undefined)))

  const eva = promiseFacade(Context.get(latest, Bus), run)
  const runtime: Runtime<A> = {
    ...eva,
    ...sessionFacade(latest, run),
    memory: lateBound(() => memoryFacade(latest, run)),
    schedules: lateBound(() => scheduleFacade(reloading.current(), run)),
    inspect: lateBound(() => inspectFacade(reloading.current(), run)),
    admin: adminFacade(latest, run),
    // The actor's own handler is what wrote it.
    state: (actor: string, key?: string) => eva.state(actor, key) as Promise<never>,
    async fetch(request) {
      handler ??= daemon().then(({ makeFetch, token }) => run(makeFetch({ reloading, token })))
      return (await handler)(request)
    },
    async listen(options) {
      expectKeys("The options of listen", options, ["port", "host", "allowedHosts"])
      const { listen, token } = await daemon()
      const listenOn = (port: number): ReturnType<typeof listen> =>
        Effect.tap(listen({ ...options, port, reloading, token }), ({ url }) =>
          Effect.sync(() => (Context.get(latest, Kernel).served.url = url)),
        )
      const { url } = await run(listenOn(options.port))
      afterRestart.add(listenOn(Number(new URL(url).port || HTTP_PORT)))
      return { url, token }
    },
    reload: () => run(reloading.reload),
    close,
    closed,
    [Symbol.asyncDispose]: close,
  }
  return { runtime, context }
}

/** A runtime, and what the command that hosts it needs in order to report the faults of its process. */
export interface Hosted<A extends Actors = Actors> {
  readonly runtime: Runtime<A>
  readonly drainMillis: number
  readonly redact: Redact
  logError(this: void, message: string): void
}

export const hostRuntime = async <A extends Actors = Actors>(options: RuntimeOptions<A>): Promise<Hosted<A>> => {
  const first = await setUp(options)
  // The logger outlives a reload, and must hide the secrets that one brings too.
  let newest = first.telemetry.redact
  const redact = (text: string): string =>
    newest === first.telemetry.redact ? newest(text) : newest(first.telemetry.redact(text))
  const load = async (): Promise<Setup> => {
    const next = await setUp(options)
    newest = next.telemetry.redact
    return next
  }
  const setup = { ...first, telemetry: { ...first.telemetry, redact } }
  const ports = Layer.provideMerge(await chooseStore(setup), layerQuiet(options.logLevel, setup.telemetry))
  const { runtime, context } = await startRuntime<A>(setup, ports, first.project && load)
  const logError = (message: string): void => Effect.runSyncWith(context)(Effect.logError(message))
  return { runtime, drainMillis: setup.program.drainMillis, redact, logError }
}

/** Starts evabus in this process, on one SQLite file or on PostgreSQL, from definitions in code or from a project's folder. */
export const createRuntime = async <A extends Actors = Actors>(options: RuntimeOptions<A>): Promise<Runtime<A>> =>
  (await hostRuntime(options)).runtime
