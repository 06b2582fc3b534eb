import { listOf, makeLogger } from "@evabus/agent-runtime"
import {
  bus,
  EvaError,
  instanceKey,
  invalid,
  isAnonymous,
  isOperator,
  type JsonObject,
  type Principal,
  quote,
  secretsIn,
} from "@evabus/core"
import { always } from "@evabus/policy"
import type { Executor } from "@evabus/scheduler"
import { type AnyTool, clip, defineTool, Suspension, type ToolContext } from "@evabus/session"
import { Catalog } from "./Catalog.ts"
import type { Attach, ConnectionOptions, Endpoint, RemoteTool } from "./Connection.ts"
import { Credentials, needsSignIn } from "./Credentials.ts"
import { LazyLink } from "./LazyLink.ts"
import { prefixOf } from "./Names.ts"
import { Redactor } from "./Redactor.ts"
import { connectionPath, type SignIns } from "./SignIns.ts"

const MAX_DESCRIPTION_BYTES = 4096

/** One of an agent's connections, checked. */
export interface Connection {
  readonly agent: string
  readonly name: string
  readonly options: ConnectionOptions
  readonly endpoint: Endpoint
}

// The gate lets through only objects, and they came as JSON.
const asObject = (input: unknown): JsonObject => input as JsonObject

const refused = (message: string): EvaError => new EvaError({ kind: "permission_denied", message })

/** The call has had its effect, so a file that is malformed or too large is only left out. */
const attachTo =
  (ctx: ToolContext): Attach =>
  (file) => {
    try {
      ctx.attach(file)
      return true
    } catch {
      return false
    }
  }

/** The credentials, link and tools of a connection, for one user or for the whole app. */
export class Account {
  readonly connection: Connection
  readonly link: LazyLink
  /** Absent where the account is the app's. */
  principal: Principal | undefined
  callsUnderWay = 0
  readonly #id: string
  readonly #redactor: Redactor
  readonly #credentials: Credentials
  readonly #signIns: SignIns | undefined

  constructor(
    connection: Connection,
    principal: Principal | undefined,
    executor: Executor["Service"],
    services: object,
    signIns: SignIns | undefined,
  ) {
    const { agent, name, options, endpoint } = connection
    const { issuer, tokenUrl, clientId, clientSecret = "" } = options.oauth ?? {}
    const settings = { ...endpoint.settings, ...options.headers, clientSecret }
    const redactor = new Redactor(endpoint.urls, settings, secretsIn({ ...options, spec: undefined }), executor.redact)
    const log = makeLogger(executor, { agent, connection: name })
    const warn = (message: string, fields?: Record<string, unknown>): void =>
      log.warn(`The connection ${name}: ${redactor.text(message, "error")}`, fields)

    this.connection = connection
    this.principal = principal
    this.#id = instanceKey(
      principal?.tenant,
      JSON.stringify([agent, name, principal?.id, endpoint.urls, issuer, tokenUrl, clientId]),
    )
    this.#redactor = redactor
    this.#signIns = signIns
    this.#credentials = new Credentials({
      executor,
      services,
      options,
      redactor,
      vault: signIns?.vault,
      account: this.#id,
      principal: () => this.principal,
    })
    const toTool = (remote: RemoteTool): AnyTool =>
      this.#tool(remote, (input, ctx) =>
        this.attempt(ctx, async () =>
          redactor.json(await this.link.call(remote.name, input, ctx.abortSignal, attachTo(ctx))),
        ),
      )
    this.link = new LazyLink({
      clock: executor,
      endpoint,
      fetch: this.#credentials.fetch,
      hide: (url) => redactor.hide(url.replace(/\/$/u, "")),
      toCatalog: (listing) => new Catalog(listing, { connection: name, lists: options.tools, toTool, warn }),
      onFailure(error) {
        const { message, cause } = redactor.error(error)
        if (!needsSignIn(error)) warn(message, cause ? { cause } : {})
      },
    })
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
      if (!this.principal && isUser) throw refused(`The operator has not signed in to ${name}.`)
      if (this.principal && (this.principal.id === bus.id || isAnonymous(this.principal)))
        throw refused(`${name} signs in for each user, and this turn has none.`)
      const url = await this.#signIns.link(connectionPath(agent, name), this.#id, challenge, ctx)
      return new Suspension({ _tag: "Authorization", connection: name, url })
    } finally {
      this.callsUnderWay--
    }
  }

  explain(error: unknown): EvaError {
    return this.#redactor.error(error)
  }

  /**
   * Takes the place of a tool that was called, perhaps before a restart, while the server cannot list its tools. An
   * approval of the placeholder also holds for the real tool, whose risk is unknown, so it counts as destructive.
   */
  placeholder(name: string): AnyTool {
    const remote = name.slice(prefixOf(this.connection.name).length)
    return this.#tool({ name: remote, description: name, inputSchema: {}, risk: "destructive" }, (_, ctx) =>
      this.attempt(ctx, async () => {
        await this.link.ready()
        throw invalid(`The connection has only now come back. Call ${quote(name)} again.`)
      }),
    )
  }

  #tool(remote: RemoteTool, execute: (input: JsonObject, ctx: ToolContext) => Promise<unknown>): AnyTool {
    const { name, risk } = remote
    const { approval = risk === "read" ? [] : always(), timeout } = this.connection.options
    return defineTool({
      description: clip(this.#redactor.text(remote.description), MAX_DESCRIPTION_BYTES) || name,
      inputSchema: { type: "object", properties: {}, ...asObject(this.#redactor.json(remote.inputSchema)) },
      risk,
      idempotent: risk === "read",
      timeout,
      approval: listOf(approval).map((each) =>
        typeof each === "function"
          ? (input: unknown, ctx: ToolContext) => each(asObject(input), ctx, { name, risk })
          : each,
      ),
      execute: (input, ctx) => execute(asObject(input), ctx),
    })
  }
}
