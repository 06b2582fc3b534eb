import { Generation } from "@evabus/agent-runtime"
import {
  AgentId,
  attempt,
  bus,
  decodeJson,
  type EvaError,
  ifGiven,
  invalid,
  isOperator,
  isReserved,
  notFound,
  parseFields,
  parsePattern,
  Principal,
  quote,
  TokenId,
  type TokenInfo,
  type TokenScope,
} from "@evabus/core"
import { bulk, EventLog, type Log, migrate, type Migrations, type Table, table, TICK, writing } from "@evabus/eventbus"
import { Executor, randomId, Subscriptions } from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import { hashSecret, makeSecret } from "./Secret.ts"

// A store of format 1 or 2 has this table already, recorded under the owner `session`.
const migrations: Migrations = {
  1: [
    "CREATE TABLE IF NOT EXISTS tokens (hash TEXT PRIMARY KEY, id TEXT NOT NULL, created INTEGER NOT NULL, grant_json TEXT NOT NULL)",
  ],
  2: ["CREATE UNIQUE INDEX IF NOT EXISTS tokens_by_id ON tokens (id)"],
}

const tokens: Table<[hash: string], [id: string, created: number, grant: string]> = table(
  "tokens",
  ["hash"],
  ["id", "created", "grant_json"],
)

const decodePrincipal = Schema.decodeUnknownResult(Principal, { onExcessProperty: "error" })

/** An undefined field counts as absent. A tenant does not: a claim that went missing would put all customers in one place. */
const withoutUndefined = (input: unknown): unknown => {
  if (!Predicate.isObject(input)) return input
  if ("tenant" in input && input["tenant"] === undefined)
    throw invalid("A principal's tenant is undefined. For a user who has none, leave the field out.")
  return Object.fromEntries(Object.entries(input).filter(([, value]) => value !== undefined))
}

/** Checks a principal that stands for a user, whose ID therefore cannot be one of the runtime's own. */
export const parseUser = (input: unknown): Principal => {
  const decoded = decodePrincipal(withoutUndefined(input))
  if (decoded._tag === "Failure")
    throw invalid(`A principal is { id, name?, tenant?, roles?, attributes? }. ${decoded.failure.message}`)
  const { id } = decoded.success
  if (isOperator(decoded.success) || id === bus.id || id === "policy")
    throw invalid(`The ID ${quote(id)} belongs to the runtime.`)
  return decoded.success
}

const parseList = (list: ReadonlyArray<string> = []): ReadonlyArray<string> => {
  if (Array.isArray(list)) return list
  throw invalid("Each part of a scope is a list.")
}

const parseScope = (scope: TokenScope): TokenScope => {
  const { publish, read, names } = parseFields("A scope", scope, {
    publish: parseList,
    read: parseList,
    names: parseList,
  })
  if ([...publish, ...read].map(parsePattern).some(isReserved))
    throw invalid("A scope cannot name /eva, which belongs to the runtime.")
  names.forEach(AgentId.parse)
  return scope
}

/** A user, and what they may do on the bus. */
export type Grant = Pick<TokenInfo, "principal"> & { readonly scope?: TokenScope | undefined }

export const parseGrant = (what: string, given: Grant): Pick<TokenInfo, "principal" | "scope"> => {
  const { principal, scope } = parseFields(what, given, { scope: ifGiven(parseScope), principal: parseUser })
  return { principal, ...(scope && { scope }) }
}

const selectStored = bulk<[id: string]>(1, (ids) => `SELECT id FROM tokens WHERE id IN (${ids})`)

/** Tells whoever has opened something with a token that it is revoked. Other nodes find that out from the store. */
class Revocations {
  readonly #revoked = new Set<string>()
  /** Each with the ID of the token that it waits for. */
  readonly #watchers = new Map<() => void, string>()

  constructor(log: Log, { fork }: Executor["Service"]) {
    log.peers.hear(TICK, () => {
      const watched = new Set(this.#watchers.values())
      const announceMissing = (stored: ReadonlyArray<[string]>): void =>
        watched.difference(new Set(stored.flat())).forEach((id) => this.announce(id))
      fork(Effect.map(selectStored(log.database, [...watched]), announceMissing))
    })
  }

  announce(id: string): void {
    this.#revoked.add(id)
    for (const [watcher, watched] of this.#watchers) if (watched === id && this.#watchers.delete(watcher)) watcher()
  }

  await(id: string): Effect.Effect<void> {
    return Effect.callback((resume) => {
      const watcher = (): void => resume(Effect.void)
      if (this.#revoked.has(id)) return watcher()
      this.#watchers.set(watcher, id)
      return Effect.sync(() => this.#watchers.delete(watcher))
    })
  }
}

const make = Effect.gen(function* () {
  const [log, executor, { share, intake }, { held }] = yield* Effect.all([
    EventLog,
    Executor,
    Generation,
    Subscriptions,
  ])
  const { database, writer } = log
  yield* migrate(database, "auth", migrations)
  const select = (condition: string, ...parameters: Array<string>): Effect.Effect<Array<TokenInfo>, EvaError> =>
    Effect.map(
      database.rows<[TokenId, number, string]>(`SELECT id, created, grant_json FROM tokens ${condition}`, parameters),
      (rows) => rows.map(([id, createdAt, grant]) => ({ id, ...decodeJson<Grant>(grant), createdAt })),
    )

  // A stream that was opened before a reload must close too.
  const revocations = yield* share("tokens", () => new Revocations(log, executor))

  return {
    create: Effect.fnUntraced(function* (
      request: Grant,
    ): Effect.fn.Return<TokenInfo & { readonly token: string }, EvaError> {
      const grant = yield* attempt(() => parseGrant("A token", request))
      yield* attempt(() => intake.closedTenants.expectOpen(grant.principal.tenant))
      if (writer.refusal) return yield* writer.refusal
      const { secret, hash } = makeSecret("eva_user")
      const info = { id: TokenId.make(`t_${randomId(executor)}`), ...grant, createdAt: executor.now() }
      yield* log.commit(writing(tokens.put([hash], [info.id, info.createdAt, JSON.stringify(grant)])))
      return { ...info, token: secret }
    }),
    list: select("ORDER BY created, id"),
    revoke: Effect.fnUntraced(function* (id: string): Effect.fn.Return<void, EvaError> {
      const [row] = yield* database.rows<[string]>("SELECT hash FROM tokens WHERE id = ?", [id])
      if (!row) return yield* notFound(`There is no token ${quote(id)}.`)
      yield* log.commit(writing(tokens.remove(row)))
      revocations.announce(id)
    }, Effect.uninterruptible),
    /** Waits until any node revokes the token, so that what was opened with it can be closed. */
    whenRevoked: (id: string): Effect.Effect<void> => revocations.await(id),
    /** Whose token this is, if it is anyone's. A held store may have tokens that were revoked, so it accepts none. */
    identify: (token: string): Effect.Effect<TokenInfo | undefined, EvaError> =>
      Effect.flatMap(select("WHERE hash = ?", hashSecret(token)), ([info]) => (info && held()) ?? Effect.succeed(info)),
  }
})

/** Users' bearer tokens. Only their hashes are stored, and never in the log. */
export class Tokens extends Context.Service<Tokens, Effect.Success<typeof make>>()("evabus/Tokens") {
  static readonly layer: Layer.Layer<Tokens, EvaError, EventLog | Executor | Generation | Subscriptions> = Layer.effect(
    Tokens,
    make,
  )
}
