import { listOf, makeLogger } from "@evabus/agent-runtime"
import { invalid, type JsonObject, type Principal, quote } from "@evabus/core"
import { always } from "@evabus/policy"
import { type AnyTool, clip, defineTool, type ToolContext } from "@evabus/session"
import { Catalog } from "./Catalog.ts"
import type { Attach, Endpoint, RemoteTool } from "./Connection.ts"
import { needsSignIn } from "./Credentials.ts"
import { LazyLink } from "./LazyLink.ts"
import { Login, type Remote, type LoginServices } from "./Login.ts"
import { prefixOf } from "./Names.ts"

const MAX_DESCRIPTION_BYTES = 4096

/** One of an agent's connections, checked. */
export interface Connection extends Remote {
  readonly endpoint: Endpoint
}

// The gate lets through only objects, and they came as JSON.
const asObject = (input: unknown): JsonObject => input as JsonObject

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
export class Account extends Login {
  readonly link: LazyLink

  constructor(connection: Connection, principal: Principal | undefined, around: LoginServices) {
    super(connection, principal, around)
    const { agent, name, options, endpoint } = connection
    const [{ executor }, { redactor }] = [around, this]
    const log = makeLogger(executor, { agent, connection: name })
    const warn = (message: string, fields?: Record<string, unknown>): void =>
      log.warn(`The connection ${name}: ${redactor.text(message, "error")}`, fields)

    const toTool = (remote: RemoteTool): AnyTool =>
      this.#tool(remote, (input, ctx) =>
        this.attempt(ctx, async () =>
          redactor.json(await this.link.call(remote.name, input, ctx.abortSignal, attachTo(ctx))),
        ),
      )
    this.link = new LazyLink({
      clock: executor,
      endpoint,
      fetch: this.fetch,
      hide: (url) => redactor.hide(url.replace(/\/$/u, "")),
      toCatalog: (listing) => new Catalog(listing, { connection: name, lists: options.tools, toTool, warn }),
      onFailure(error) {
        const { message, cause } = redactor.error(error)
        if (!needsSignIn(error)) warn(message, cause ? { cause } : {})
      },
    })
  }

  override close(): Promise<void> {
    return this.link.close()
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
      description: clip(this.redactor.text(remote.description), MAX_DESCRIPTION_BYTES) || name,
      inputSchema: { type: "object", properties: {}, ...asObject(this.redactor.json(remote.inputSchema)) },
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
