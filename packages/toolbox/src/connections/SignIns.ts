import type { OpenRoute, OpenRoutes } from "@evabus/agent-runtime"
import { publicError } from "@evabus/core"
import { type Change, writing } from "@evabus/eventbus"
import type { Executor } from "@evabus/scheduler"
import { authorizedDraft, type ToolContext } from "@evabus/session"
import * as Schema from "effect/Schema"
import { randomBytes } from "node:crypto"
import type { OAuthOptions } from "./Connection.ts"
import { advance, Challenge, expectIssuer, Grant, OAuthClient } from "./OAuth.ts"
import type { Vault } from "./Vault.ts"

const LINK_MILLIS = 7 * 24 * 3_600_000
const SECRET_BYTES = 32
const ROOT = "/v1/connections"

/** A call that is parked until someone signs in. */
const Waiting = Schema.Struct({
  ticket: Schema.String,
  connection: Schema.String,
  account: Schema.String,
  session: Schema.Struct({ agent: Schema.String, id: Schema.String, tenant: Schema.optional(Schema.String) }),
  callId: Schema.String,
  challenge: Challenge,
  expiresAt: Schema.Number,
  /** Set once the link has been opened. The ticket appears in the log, but the `state` never does. */
  visit: Schema.optional(Schema.Struct({ state: Schema.String, grant: Grant })),
})
type Waiting = typeof Waiting.Type

const secret = (): string => randomBytes(SECRET_BYTES).toString("base64url")
const groupOf = (account: string): string => `waiting ${account}`
const page = (status: number, text: string): Response =>
  new Response(`${text}\n`, { status, headers: { "content-type": "text/plain; charset=utf-8" } })
const invalidLink = (): Response => page(404, "This sign-in link has been used, or is not valid.")

/** The part of a connection's URLs that names it. */
export const connectionPath = (agent: string, connection: string): string =>
  `${encodeURIComponent(agent)}/${connection}`

/** The two routes that a person's browser passes through: our sign-in link, and the provider's callback. */
export class SignIns {
  /** By {@link connectionPath}. */
  readonly connections = new Map<string, OAuthOptions>()
  readonly vault: Vault
  readonly #executor: Pick<Executor["Service"], "now" | "redact">
  readonly #served: OpenRoutes["Service"]["served"]
  readonly #publicUrl: string | undefined
  /** The tickets of the requests under way, so that two requests cannot use the same ticket. */
  readonly #busy = new Set<string>()

  constructor(
    executor: Executor["Service"],
    served: OpenRoutes["Service"]["served"],
    vault: Vault,
    publicUrl: string | undefined,
  ) {
    this.#executor = executor
    this.#served = served
    this.vault = vault
    this.#publicUrl = publicUrl?.replace(/\/+$/u, "")
  }

  routes(): Array<OpenRoute> {
    return [
      {
        method: "GET",
        path: `${ROOT}/sign-in/:ticket`,
        handle: ({ url }, { ticket = "" }) =>
          this.#withTicket(ticket, (...found) => this.#begin(new URL(url), ...found)),
      },
      {
        method: "GET",
        path: `${ROOT}/callback/:agent/:connection`,
        handle: ({ url }, { agent = "", connection = "" }) => {
          const query = new URL(url).searchParams
          const [ticket = "", state] = (query.get("state") ?? "").split(".")
          return this.#withTicket(ticket, async (waiting, oauth) =>
            // Each connection has its own callback URL, so one provider cannot answer for another.
            waiting.visit && waiting.visit.state === state && waiting.connection === connectionPath(agent, connection)
              ? this.#finish(query, waiting, waiting.visit.grant, oauth)
              : invalidLink(),
          )
        },
      },
    ]
  }

  /** Stores that this call waits, and gives the link that ends the wait. */
  async link(connection: string, account: string, challenge: Challenge, ctx: ToolContext): Promise<string> {
    const ticket = secret()
    const session = { agent: ctx.session.agent, id: ctx.session.id, tenant: ctx.tenant }
    const expiresAt = this.#executor.now() + LINK_MILLIS
    const waiting: Waiting = { ticket, connection, account, session, callId: ctx.callId, challenge, expiresAt }
    await this.vault.commit(writing(this.vault.put(`ticket ${ticket}`, waiting, groupOf(account), ctx.tenant)))
    return `${this.#publicUrl ?? this.#served.url ?? ""}${ROOT}/sign-in/${ticket}`
  }

  async #withTicket(
    ticket: string,
    answer: (waiting: Waiting, oauth: OAuthOptions) => Promise<Response>,
  ): Promise<Response> {
    if (this.#busy.has(ticket)) return page(409, "This sign-in is under way. Try again in a moment.")
    this.#busy.add(ticket)
    try {
      const waiting = await this.vault.get(Waiting, `ticket ${ticket}`)
      if (!waiting) return invalidLink()
      const oauth = this.connections.get(waiting.connection)
      if (oauth && this.#executor.now() < waiting.expiresAt) return await answer(waiting, oauth)
      await this.vault.commit(this.#release([waiting], "The sign-in link ran out before it was used."))
      return page(410, "This sign-in link has run out. Ask the agent again.")
    } catch (error) {
      // The call stays parked, since the provider may only be down.
      return page(502, `${publicError(error, this.#executor.redact).message}\nOpen the sign-in link to try again.`)
    } finally {
      this.#busy.delete(ticket)
    }
  }

  /** Opening the link does not use up the ticket, because chat programs open links to preview them. */
  async #begin({ origin }: URL, waiting: Waiting, oauth: OAuthOptions): Promise<Response> {
    const { vault } = this
    const { ticket, connection, account, challenge } = waiting
    const redirectUrl = `${this.#publicUrl ?? origin}${ROOT}/callback/${connection}`
    const registration = JSON.stringify([
      challenge.serverUrl,
      redirectUrl,
      oauth.clientId,
      oauth.issuer,
      oauth.tokenUrl,
    ])
    // A provider that has forgotten our registration never calls back, so a second visit registers again.
    const client = waiting.visit && !oauth.clientId ? undefined : await vault.get(OAuthClient, registration)
    const visit = { state: secret(), grant: { challenge, redirectUrl, client } }
    const provider = await advance(oauth, visit.grant, {
      now: this.#executor.now(),
      state: `${ticket}.${visit.state}`,
    })
    const writes = [vault.put(`ticket ${ticket}`, { ...waiting, visit }, groupOf(account), waiting.session.tenant)]
    if (visit.grant.client) writes.push(vault.put(registration, visit.grant.client))
    await vault.commit(writing(writes))
    return new Response(null, {
      status: 302,
      headers: { location: String(provider), "referrer-policy": "no-referrer" },
    })
  }

  async #finish(query: URLSearchParams, waiting: Waiting, grant: Grant, oauth: OAuthOptions): Promise<Response> {
    const { vault } = this
    const code = query.get("code")
    // With two URLs for a provider, its issuer is not known, so there is nothing to compare `iss` with.
    const iss = oauth.tokenUrl ? undefined : (query.get("iss") ?? undefined)
    if (!code) {
      await expectIssuer(grant, iss)
      const why = /^\w{1,64}$/u.exec(query.get("error") ?? "")?.[0] ?? "no code"
      await vault.commit(this.#release([waiting], `The sign-in was refused (${why}).`))
      return page(403, "You did not sign in. The agent has been told.")
    }
    await advance(oauth, grant, { now: this.#executor.now(), code, iss })
    const release = this.#release(await vault.list(Waiting, groupOf(waiting.account)))
    await vault.commit((commit) => {
      release(commit)
      commit.write(vault.put(waiting.account, grant))
    })
    return page(200, "You are signed in, and the agent goes on. You can close this page.")
  }

  /** Lets the parked calls go on, and deletes their tickets. */
  #release(calls: ReadonlyArray<Waiting>, refusal?: string): Change {
    return (commit) => {
      commit.publish(
        calls.map(({ session, callId }) => authorizedDraft({ tenant: undefined, ...session }, callId, refusal)),
      )
      commit.write(calls.map(({ ticket }) => this.vault.remove(`ticket ${ticket}`)))
    }
  }
}
