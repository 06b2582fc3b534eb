import { settled } from "@evabus/agent-runtime"
import { EvaError, handled, isEvaError, type Principal } from "@evabus/core"
import { writing } from "@evabus/eventbus"
import type { Executor } from "@evabus/scheduler"
import { addAbortListener } from "node:events"
import type { ConnectionOptions, Fetch, OAuthOptions } from "./Connection.ts"
import { advance, type Challenge, Grant, loadSdk, namesServer } from "./OAuth.ts"
import type { Redactor } from "./Redactor.ts"
import type { Vault } from "./Vault.ts"

/** A token this near its end is renewed first, so that it does not run out on the way. */
const RENEW_EARLY_MILLIS = 30_000

export const needsSignIn = (error: unknown): boolean => isEvaError(error) && error.context?.["signIn"] === true

export interface CredentialsOptions {
  readonly executor: Pick<Executor["Service"], "now" | "run">
  /** The program's own services, for `getToken`. */
  readonly services: object
  readonly options: ConnectionOptions
  readonly redactor: Redactor
  /** Present if the connection uses OAuth. */
  readonly vault: Vault | undefined
  /** Names this account's grant in the vault. */
  readonly account: string
  principal(): Principal | undefined
}

/** One account's credentials, as a `fetch` that carries them. */
export class Credentials {
  /** What the server demanded of the last request that needed a sign-in. */
  challenge: Challenge | undefined
  readonly #given: CredentialsOptions
  #renewing: Promise<string> | undefined

  constructor(given: CredentialsOptions) {
    this.#given = given
  }

  readonly fetch: Fetch = async (url, init = {}) => {
    const { options, redactor, vault } = this.#given
    const send = (token: string | undefined): Promise<Response> => {
      const headers = new Headers(init.headers)
      for (const [name, value] of Object.entries(options.headers ?? {})) headers.set(name, value)
      if (token) {
        redactor.hide(token)
        headers.set("authorization", `Bearer ${token}`)
      }
      return fetch(url, { ...init, headers, redirect: "manual" })
    }
    if (options.oauth && vault) return this.#withOAuth(options.oauth, vault, new URL(url), send)
    return send(await this.#givenToken(init.signal ?? new AbortController().signal))
  }

  async #givenToken(signal: AbortSignal): Promise<string | undefined> {
    const { executor, services, options } = this.#given
    if (!options.getToken) return undefined
    // `getToken` may never answer, and closing a connection waits for its requests.
    const aborted = Promise.withResolvers<never>()
    const listening = addAbortListener(signal, () => aborted.reject(signal.reason))
    void handled(aborted.promise)
    try {
      const ctx = { principal: this.#given.principal(), services }
      const token: unknown = await Promise.race([
        settled(executor, options.getToken(ctx), () => signal),
        aborted.promise,
      ])
      if (typeof token === "string" && /^[!-~]+$/u.test(token.trim())) return token.trim()
      throw new Error("It must give a token: printable ASCII with no spaces.")
    } catch (error) {
      throw new EvaError({ kind: "unauthenticated", message: `getToken failed. ${EvaError.from(error).message}` })
    } finally {
      listening[Symbol.dispose]()
    }
  }

  async #withOAuth(
    oauth: OAuthOptions,
    vault: Vault,
    url: URL,
    send: (token: string | undefined) => Promise<Response>,
  ): Promise<Response> {
    const { executor, account } = this.#given
    const { computeScopeUnion, extractWWWAuthenticateParams, isStrictScopeSuperset } = await loadSdk()
    const grant = await vault.get(Grant, account)
    const scope = computeScopeUnion(oauth.scopes?.join(" "), grant?.challenge.scope)
    const known = { serverUrl: url.origin + url.pathname, ...grant?.challenge, scope }

    let token = grant?.tokens?.access_token
    const canRenew = oauth.grant === "client_credentials" || grant?.tokens?.refresh_token !== undefined
    const isEnding = (grant?.expiresAt ?? Infinity) - executor.now() < (canRenew ? RENEW_EARLY_MILLIS : 0)
    if (token ? isEnding : namesServer(oauth)) token = await this.#renew(oauth, vault, known, token)

    const response = await send(token)
    if (response.status !== 401 && response.status !== 403) return response
    const asked = extractWWWAuthenticateParams(response)
    const challenge = {
      serverUrl: known.serverUrl,
      scope: computeScopeUnion(scope, grant?.tokens?.scope, asked.scope),
      resourceMetadataUrl: asked.resourceMetadataUrl?.href ?? known.resourceMetadataUrl,
    }
    // Only a scope that is new starts another sign-in. Otherwise the person would be asked for ever.
    const wantsMore =
      asked.error === "insufficient_scope" &&
      isStrictScopeSuperset(challenge.scope, computeScopeUnion(scope, grant?.tokens?.scope))
    if (response.status === 403 && !wantsMore) return response
    await response.body?.cancel()
    if (wantsMore && oauth.grant !== "client_credentials") throw this.#signIn(challenge)
    return send(await this.#renew(oauth, vault, challenge, token))
  }

  /** Only one renewal runs at a time, because a refresh token may be valid only once. */
  #renew(oauth: OAuthOptions, vault: Vault, challenge: Challenge, spent: string | undefined): Promise<string> {
    const { executor, account } = this.#given
    const renew = async (): Promise<string> => {
      const grant: Grant = { ...(await vault.get(Grant, account)), challenge }
      if (grant.tokens && grant.tokens.access_token !== spent) return grant.tokens.access_token
      if (oauth.grant !== "client_credentials" && !grant.tokens?.refresh_token) throw this.#signIn(challenge)
      const page = await advance(oauth, grant, { now: executor.now() })
      await vault.commit(writing(vault.put(account, grant)))
      if (page || !grant.tokens) throw this.#signIn(challenge)
      return grant.tokens.access_token
    }
    return (this.#renewing ??= renew().finally(() => (this.#renewing = undefined)))
  }

  #signIn(challenge: Challenge): EvaError {
    this.challenge = challenge
    return new EvaError({ kind: "unauthenticated", message: "Someone has to sign in.", context: { signIn: true } })
  }
}
