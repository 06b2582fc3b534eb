// A database's URL means here what it means to psql: https://www.postgresql.org/docs/current/libpq-ssl.html
import * as PgConnection from "@effect/sql-pg/PgConnection"
import { attempt, EvaError, invalid, quote } from "@evabus/core"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Redacted from "effect/Redacted"
import type { SqlError } from "effect/sql/SqlError"
import { existsSync, readFileSync } from "node:fs"
import { homedir } from "node:os"
import { join } from "node:path"
import type { ConnectionOptions } from "node:tls"

const MODES = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"]
const TLS_PARAMETERS = ["ssl", "sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "sslcrl"]

export const parseUrl = (text: string): URL => {
  // psql takes a user with no host, as in postgres://eva@/shop?host=/run/postgresql, and `URL` does not.
  const url = URL.parse(text.replace(/^([^/]*\/\/[^/?]*@)(?=[/?:]|$)/u, "$1localhost"))
  if (url && /^postgres(?:ql)?:$/u.test(url.protocol)) return url
  throw invalid("A database's URL looks like postgres://user:password@host:5432/name.")
}

/** The server's address, or its socket's folder. */
export const hostOf = (url: URL): string => url.searchParams.get("host") ?? url.host.replaceAll(/%2f/giu, "/")

/** How to connect, in the order to try: with these TLS options, or without TLS. */
const transportsOf = (url: URL): ReadonlyArray<ConnectionOptions | false> => {
  const { searchParams } = url
  for (const name of searchParams.keys())
    if (name.startsWith("ssl") && !TLS_PARAMETERS.includes(name))
      throw invalid(`A database's URL cannot have ${quote(name)}. For TLS it takes ${TLS_PARAMETERS.join(", ")}.`)
  const setting = (name: string): string | undefined =>
    searchParams.get(name) || process.env[`PG${name.toUpperCase()}`] || undefined
  const file = (name: string, usual: string): Buffer | undefined => {
    const path = setting(name) ?? join(homedir(), ".postgresql", usual)
    try {
      return setting(name) !== undefined || existsSync(path) ? readFileSync(path) : undefined
    } catch (error) {
      throw invalid(`The database's ${name} cannot be read. ${EvaError.from(error).message}`)
    }
  }

  const mode = setting("sslmode") ?? (searchParams.get("ssl") === "true" ? "require" : "prefer")
  if (!MODES.includes(mode)) throw invalid(`sslmode must be one of ${MODES.join(", ")}, and not ${quote(mode)}.`)
  if (mode === "disable" || hostOf(url).startsWith("/")) return [false]

  const trustsSystem = setting("sslrootcert") === "system"
  const ca = trustsSystem ? undefined : file("sslrootcert", "root.crt")
  // The driver has no channel binding. A verified certificate keeps out the same impostor.
  const mustVerify = trustsSystem || mode.startsWith("verify") || searchParams.get("channel_binding") === "require"
  const tls: ConnectionOptions = {
    ca,
    crl: file("sslcrl", "root.crl"),
    cert: file("sslcert", "postgresql.crt"),
    key: file("sslkey", "postgresql.key"),
    passphrase: setting("sslpassword"),
    rejectUnauthorized: mustVerify || ca !== undefined,
    // Anyone can get a certificate from a public authority, so with those the name is always checked.
    ...(ca && mode !== "verify-full" && { checkServerIdentity: () => undefined }),
  }
  if (mustVerify || mode === "require") return [tls]
  return mode === "allow" ? [false, tls] : [tls, false]
}

/** Whether the server has no TLS, or its pg_hba.conf or its pooler does not let this transport in. */
const refusesTransport = ({ reason: { cause } }: SqlError): boolean =>
  (Predicate.hasProperty(cause, "code") && cause.code === "28000") ||
  (Predicate.hasProperty(cause, "message") && /does not support TLS|SSL required/u.test(String(cause.message)))

/** `config` for the server at `url`. Where `sslmode` allows TLS and no TLS, the server is asked once. */
export const locate = Effect.fnUntraced(function* <Config extends PgConnection.Config>(
  url: URL,
  config: Config,
): Effect.fn.Return<Config, EvaError | SqlError> {
  const transports = yield* attempt(() => transportsOf(url))
  const [first, second] = transports.map((ssl) => ({ ...config, url: Redacted.make(url.href), ssl }))
  if (!second) return first!
  return yield* Effect.scoped(PgConnection.make(first!)).pipe(
    Effect.as(first!),
    Effect.catchIf(refusesTransport, () => Effect.succeed(second)),
  )
})
