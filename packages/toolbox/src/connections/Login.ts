import {
  bus,
  denied,
  type EvaError,
  instanceKey,
  isAnonymous,
  isOperator,
  type Principal,
  secretsIn,
} from "@evabus/core"
import type { Executor } from "@evabus/scheduler"
import { Suspension, type ToolContext } from "@evabus/session"
import type { ConnectionOptions, Endpoint, Fetch } from "./Connection.ts"
import { Credentials, needsSignIn } from "./Credentials.ts"
import { Redactor } from "./Redactor.ts"
import { connectionPath, type SignIns } from "./SignIns.ts"

/** A server that an agent has credentials for. */
export interface Remote {
  readonly agent: string
  readonly name: string
  readonly options: ConnectionOptions
  readonly endpoint: Omit<Endpoint, "open">
}

export interface LoginServices {
  readonly executor: Executor["Service"]
  /** The program's own services. */
  readonly services: object
  readonly signIns: SignIns | undefined
}

/** The credentials of one user, or of the whole app, for one server. */
export class Login {
  readonly connection: Remote
  readonly redactor: Redactor
  /** Adds the credentials, and follows no redirect. */
  readonly fetch: Fetch
  /** Absent where the login is the app's. */
  principal: Principal | undefined
  callsUnderWay = 0
  readonly #id: string
  readonly #credentials: Credentials
  readonly #signIns: SignIns | undefined

  constructor(connection: Remote, principal: Principal | undefined, { executor, services, signIns }: LoginServices) {
    const { agent, name, options, endpoint } = connection
    const { issuer, tokenUrl, clientId, clientSecret = "" } = options.oauth ?? {}
    const settings = { ...endpoint.settings, ...options.headers, clientSecret }
    this.redactor = new Redactor(endpoint.urls, settings, secretsIn({ ...options, spec: undefined }), executor.redact)
    this.connection = connection
    this.principal = principal
    this.#id = instanceKey(
      principal?.tenant,
      JSON.stringify([agent, name, principal?.id, endpoint.urls, issuer, tokenUrl, clientId]),
    )
    this.#signIns = signIns
    this.#credentials = new Credentials({
      executor,
      services,
      options,
      redactor: this.redactor,
      vault: signIns?.vault,
      account: this.#id,
      principal: () => this.principal,
    })
    this.fetch = this.#credentials.fetch
  }

  /** Does `work` for a call. If someone must sign in first, the call parks; any other error is redacted. */
  async attempt<A>(ctx: ToolContext, work: () => Promise<A>): Promise<A | Suspension> {
    this.callsUnderWay++
    try {
      return await work()
    } catch (error) {
      const { challenge } = this.#credentials
      if (!needsSignIn(error) || !challenge || !this.#signIns) throw this.explain(error)
      const { agent, name } = this.connection
      const isUser = !isOperator(ctx.principal) && ctx.principal.id !== bus.id
      // Whoever has the link chooses the account that everyone's requests then go to.
      if (!this.principal && isUser) throw denied(`The operator has not signed in to ${name}.`)
      if (this.principal && (this.principal.id === bus.id || isAnonymous(this.principal)))
        throw denied(`${name} signs in for each user, and this turn has none.`)
      const url = await this.#signIns.link(connectionPath(agent, name), this.#id, challenge, ctx)
      return new Suspension({ _tag: "Authorization", connection: name, url })
    } finally {
      this.callsUnderWay--
    }
  }

  explain(error: unknown): EvaError {
    return this.redactor.error(error)
  }

  /** Releases what a subclass holds open. */
  close(): Promise<void> {
    return Promise.resolve()
  }
}
