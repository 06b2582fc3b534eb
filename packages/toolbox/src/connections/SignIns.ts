import type { KernelService, OpenRoute } from "@evabus/agent-runtime"
import { publicError } from "@evabus/core"
import type { Draft, Write } from "@evabus/eventbus"
import { authorizedDraft, type ToolContext } from "@evabus/session"
import { randomBytes } from "node:crypto"
import type { OAuthOptions } from "./Connection.ts"
import { advance, type Challenge, expectIssuer, type Grant } from "./OAuth.ts"
import type { Vault } from "./Vault.ts"

const LINK_MILLIS = 7 * 24 * 3_600_000
const SECRET_BYTES = 32
const ROOT = "/v1/connections"

/** A call that is parked until someone signs in. */
interface Waiting {
  readonly ticket: string
  readonly connection: string
  readonly account: string
  readonly session: { readonly agent: string; readonly id: string }
  readonly callId: string
  readonly challenge: Challenge
  readonly expiresAt: number
  /** There once the link has been opened. The `state` is not in the log, as the ticket is. */
  readonly visit?: { readonly state: string; readonly grant: Grant }
}

const secret = (): string => randomBytes(SECRET_BYTES).toString("base64url")
const shelfOf = (account: string): string => `waiting ${account}`
const page = (status: number, text: string): Response =>
  new Response(`${text}\n`, { status, headers: { "content-type": "text/plain; charset=utf-8" } })
const spent = (): Response => page(404, "This sign-in link has been used, or is not valid.")

/** The part of a connection's URLs that names it. */
export const connectionPath = (agent: string, connection: string): string =>
  `${encodeURIComponent(agent)}/${connection}`

/** The two routes that a person's browser passes through: our link, and the provider's way back. */
export class SignIns {
  /** By {@link connectionPath}. */
  readonly connections = new Map<string, OAuthOptions>()
  readonly vault: Vault
  readonly #kernel: KernelService
  readonly #publicUrl: string | undefined
  /** The tickets whose browser is being answered, so that two requests cannot both spend one. */
  readonly #busy = new Set<string>()

  constructor(kernel: KernelService, vault: Vault, publicUrl: string | undefined) {
    this.#kernel = kernel
    this.vault = vault
    this.#publicUrl = publicUrl?.replace(/\/+$/u, "")
  }

  routes(): Array<OpenRoute> {
    return [
      {
        method: "GET",
        path: `${ROOT}/sign-in/:ticket`,
        handle: ({ url }, { ticket = "" }) => this.#attend(ticket, (...found) => this.#begin(new URL(url), ...found)),
      },
      {
        method: "GET",
        path: `${ROOT}/callback/:agent/:connection`,
        handle: ({ url }, { agent = "", connection = "" }) => {
          const query = new URL(url).searchParams
          const [ticket = "", state] = (query.get("state") ?? "").split(".")
          return this.#attend(ticket, async (waiting, oauth) =>
            // Each connection has its own way back, so one provider cannot answer for another.
            waiting.visit && waiting.visit.state === state && waiting.connection === connectionPath(agent, connection)
              ? this.#finish(query, waiting, waiting.visit.grant, oauth)
              : spent(),
          )
        },
      },
    ]
  }

  /** Stores that this call waits, and gives the link that ends the wait. */
  async link(connection: string, account: string, challenge: Challenge, ctx: ToolContext): Promise<string> {
    const { host, served } = this.#kernel
    const ticket = secret()
    const session = { agent: ctx.session.agent, id: ctx.session.id }
    const expiresAt = host.now() + LINK_MILLIS
    const waiting: Waiting = { ticket, connection, account, session, callId: ctx.callId, challenge, expiresAt }
    await this.vault.commit({ writes: [this.vault.put(`ticket ${ticket}`, waiting, shelfOf(account))] })
    return `${this.#publicUrl ?? served.url ?? ""}${ROOT}/sign-in/${ticket}`
  }

  async #attend(
    ticket: string,
    answer: (waiting: Waiting, oauth: OAuthOptions) => Promise<Response>,
  ): Promise<Response> {
    if (this.#busy.has(ticket)) return page(409, "This sign-in is under way. Try again in a moment.")
    this.#busy.add(ticket)
    try {
      const waiting = await this.vault.get<Waiting>(`ticket ${ticket}`)
      if (!waiting) return spent()
      const oauth = this.connections.get(waiting.connection)
      if (oauth && this.#kernel.host.now() < waiting.expiresAt) return await answer(waiting, oauth)
      await this.vault.commit(this.#release([waiting], "The sign-in link ran out before it was used."))
      return page(410, "This sign-in link has run out. Ask the agent again.")
    } catch (error) {
      // The call stays parked, since the provider may only be down.
      return page(502, `${publicError(error, this.#kernel.host.redact).message}\nOpen the sign-in link to try again.`)
    } finally {
      this.#busy.delete(ticket)
    }
  }

  /** Opening the link spends nothing, because chat programs open links to preview them. */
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
    const client = waiting.visit && !oauth.clientId ? undefined : await vault.get<Grant["client"]>(registration)
    const visit = { state: secret(), grant: { challenge, redirectUrl, client } }
    const provider = await advance(oauth, visit.grant, {
      now: this.#kernel.host.now(),
      state: `${ticket}.${visit.state}`,
    })
    const writes = [vault.put(`ticket ${ticket}`, { ...waiting, visit }, shelfOf(account))]
    if (visit.grant.client) writes.push(vault.put(registration, visit.grant.client))
    await vault.commit({ writes })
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
    await advance(oauth, grant, { now: this.#kernel.host.now(), code, iss })
    const { events, writes } = this.#release(await vault.list<Waiting>(shelfOf(waiting.account)))
    await vault.commit({ events, writes: [...writes, vault.put(waiting.account, grant)] })
    return page(200, "You are signed in, and the agent goes on. You can close this page.")
  }

  #release(calls: ReadonlyArray<Waiting>, refusal?: string): { events: Array<Draft>; writes: Array<Write> } {
    return {
      events: calls.map(({ session, callId }) => authorizedDraft(session, callId, refusal)),
      writes: calls.map(({ ticket }) => this.vault.remove(`ticket ${ticket}`)),
    }
  }
}
