import { parseGrant } from "@evabus/auth"
import { type Client, createClient } from "@evabus/client"
import {
  type AnyRole,
  asGiven,
  parseFields,
  type Principal,
  type RegisteredDefinitions,
  type TokenScope,
} from "@evabus/core"
import type { Fetch } from "@evabus/daemon"

export interface AsOptions {
  /** What the user may do on the bus, as in a token. With it, only the agents in `names` are open to them. */
  readonly scope?: TokenScope | undefined
}

/** The runtime's methods, with one user's rights. It holds nothing open, so make one for each request. */
export interface UserRuntime<D = RegisteredDefinitions, Role extends AnyRole = "user"> extends Omit<
  Client<D, Role>,
  "close" | "connection" | "console"
> {
  /** The HTTP API for this user, whatever credentials the request has. A watch ends each minute, and its page asks again. */
  fetch(this: void, request: Request): Promise<Response>
}

/**
 * A client whose requests go straight to the routes, with no socket and no token. There is therefore one set of checks
 * for HTTP and for this, and a new route needs nothing here.
 */
export const asUser = <D>(
  fetchAs: Fetch["as"],
  basePath: string,
  principal: Principal,
  options: AsOptions = {},
): UserRuntime<D> => {
  const { scope } = parseFields("The options of as", options, { scope: asGiven<AsOptions["scope"]> })
  const user = structuredClone(parseGrant("A user", { principal, scope }))
  const fetch = (request: Request): Promise<Response> => fetchAs(user, request)
  const client = createClient<Client<D>>({ url: `http://evabus.invalid${basePath}`, fetch, retryFor: 0 })
  return { ...client, fetch: (request) => fetchAs({ ...user, isRelayed: true }, request) }
}
