import { Generation, OpenRoutes } from "@evabus/agent-runtime"
import { attempt, type EvaError, expectHttpUrl, instanceKey, type Principal, tenantField } from "@evabus/core"
import { EventLog, migrate } from "@evabus/eventbus"
import { Executor } from "@evabus/scheduler"
import type { Equipment, TurnContext } from "@evabus/session"
import * as Effect from "effect/Effect"
import type { ConnectionOptions } from "./Connection.ts"
import type { Login, Remote, LoginServices } from "./Login.ts"
import { namesServer } from "./OAuth.ts"
import { checkCombination, isPerUser } from "./Options.ts"
import { connectionPath, SignIns } from "./SignIns.ts"
import { checkSecretKey, migrations, Vault } from "./Vault.ts"

/** A user's own login is closed once it has been unused for between one and two of these. */
const IDLE_MILLIS = 5 * 60_000

/** Throws for credentials that could not be used, and gives the options with their defaults. */
export const checkCredentials = (
  options: ConnectionOptions,
  endpoint: Remote["endpoint"],
  env: NodeJS.ProcessEnv,
): ConnectionOptions => {
  checkCombination(options)
  const { oauth } = options
  if (!oauth) return options
  checkSecretKey(env)
  if (env["EVA_PUBLIC_URL"]) expectHttpUrl("EVA_PUBLIC_URL", env["EVA_PUBLIC_URL"])
  // Where the server names the provider, the server names the tokens' resource too.
  return namesServer(oauth)
    ? { ...options, oauth: { ...oauth, resource: oauth.resource ?? endpoint.resource } }
    : options
}

const signInsByGeneration = new WeakMap<Generation["Service"], SignIns>()

/** All the agents of a generation share one pair of sign-in routes. */
const openSignIns = Effect.fnUntraced(function* (
  data: string,
  env: NodeJS.ProcessEnv,
): Effect.fn.Return<SignIns, EvaError, EventLog | Executor | Generation | OpenRoutes> {
  const [log, executor, generation, routes] = yield* Effect.all([EventLog, Executor, Generation, OpenRoutes])
  const open = signInsByGeneration.get(generation)
  if (open) return open
  const vault = yield* attempt(() => new Vault(log, executor.run, data, env))
  const signIns = new SignIns(executor, routes.served, vault, env["EVA_PUBLIC_URL"] || undefined)
  signInsByGeneration.set(generation, signIns)
  routes.all.push(...signIns.routes())
  yield* migrate(log.database, "connections", migrations)
  return signIns
})

const closeAll = (closing: Iterable<Login>): Effect.Effect<unknown> =>
  Effect.promise(() => Promise.all(Array.from(closing, (login) => login.close())))

/** An agent's logins: one for each server, or for each user of a server that signs in for each. */
export class Logins<Server extends Remote, Own extends Login> {
  /** For the `open` of the equipment that uses them. */
  readonly open: NonNullable<Equipment["open"]>
  readonly #all = new Map<string, Own>()
  readonly #used = new Set<Own>()
  /** Set by `open`. */
  #make: ((server: Server, principal?: Principal) => Own) | undefined

  constructor(
    servers: ReadonlyArray<Server>,
    { data, env }: { readonly data: string; readonly env: NodeJS.ProcessEnv },
    make: (server: Server, principal: Principal | undefined, around: LoginServices) => Own,
  ) {
    this.open = Effect.gen({ self: this }, function* () {
      const [executor, { program }] = [yield* Executor, yield* Generation]
      const signIns = servers.some(({ options }) => options.oauth) ? yield* openSignIns(data, env) : undefined
      for (const { agent, name, options } of servers)
        if (options.oauth) signIns?.connections.set(connectionPath(agent, name), options.oauth)
      this.#make = (server, principal) => make(server, principal, { executor, services: program.services, signIns })
      yield* Effect.addFinalizer(() => closeAll(this.#all.values()))
      if (servers.some(({ options }) => isPerUser(options)))
        yield* Effect.forkScoped(
          Effect.forever(
            Effect.delay(
              Effect.suspend(() => this.#closeIdle()),
              IDLE_MILLIS,
            ),
          ),
        )
    })
  }

  of(server: Server, turn: Pick<TurnContext, "principal" | "tenant">): Own {
    // The operator, and the principal of an event, have a login in each tenant that they act for.
    const principal = isPerUser(server.options) ? { ...turn.principal, ...tenantField(turn.tenant) } : undefined
    const key = instanceKey(principal?.tenant, `${server.name} ${principal?.id ?? ""}`)
    const login = this.#all.get(key) ?? this.#make!(server, principal)
    login.principal = principal
    this.#all.set(key, login)
    this.#used.add(login)
    return login
  }

  /** A login of the app's that nothing else uses, or why there can be none. */
  forProbe(server: Server): Own | string {
    if (isPerUser(server.options)) return "Not tried: each user connects with a token of their own."
    return this.#make?.(server) ?? "Not tried: no daemon serves this project."
  }

  #closeIdle(): Effect.Effect<unknown> {
    const idle = [...this.#all].filter(
      ([, each]) => each.principal && each.callsUnderWay === 0 && !this.#used.has(each),
    )
    for (const [key] of idle) this.#all.delete(key)
    this.#used.clear()
    return closeAll(idle.map(([, login]) => login))
  }
}
