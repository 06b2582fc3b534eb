import { randomId } from "@evabus/scheduler"
import { writing } from "@evabus/eventbus"
import { Kernel } from "@evabus/agent-runtime"
import {
  AgentId,
  attempt,
  bus,
  decodeJson,
  EvaError,
  expectKeys,
  invalid,
  isOperator,
  isReserved,
  parsePattern,
  Principal,
  quote,
  type TokenCalls,
  type TokenInfo,
  type TokenScope,
} from "@evabus/core"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Schema from "effect/Schema"
import { Revocations } from "./Revocations.ts"
import { hashSecret, makeSecret } from "./Secret.ts"
import { tokens } from "./Tables.ts"

const decodePrincipal = Schema.decodeUnknownResult(Principal, { onExcessProperty: "error" })

/** Checks a principal that stands for a user, whose ID therefore cannot be one of the runtime's own. */
export const parseUser = (input: unknown): Principal => {
  const decoded = decodePrincipal(input)
  if (decoded._tag === "Failure")
    throw invalid(`A principal is { id, roles?, attributes? }. ${decoded.failure.message}`)
  const { id } = decoded.success
  if (isOperator(decoded.success) || id === bus.id || id === "policy")
    throw invalid(`The ID ${quote(id)} belongs to the runtime.`)
  return decoded.success
}

const checkScope = (scope: TokenScope): void => {
  expectKeys("A scope", scope, ["publish", "read", "names"])
  const { publish = [], read = [], names = [] } = scope
  if (![publish, read, names].every(Array.isArray)) throw invalid("Each part of a scope is a list.")
  if ([...publish, ...read].map(parsePattern).some(isReserved))
    throw invalid("A scope cannot name /eva, which belongs to the runtime.")
  names.forEach(AgentId.parse)
}

type Request = Parameters<TokenCalls["create"]>[0]

const make = Effect.gen(function* () {
  const { host, share, dispatch } = yield* Kernel
  const { database, writer } = host.log
  const select = (condition: string, ...parameters: Array<string>): Effect.Effect<Array<TokenInfo>, EvaError> =>
    Effect.map(
      database.rows<[string, number, string]>(`SELECT id, created, grant_json FROM tokens ${condition}`, parameters),
      (rows) => rows.map(([id, createdAt, grant]) => ({ id, ...decodeJson<Request>(grant), createdAt })),
    )

  // A stream that was opened before a reload must close too.
  const revocations = yield* share("tokens", () => new Revocations(host))

  return {
    create: Effect.fnUntraced(function* (
      request: Request,
    ): Effect.fn.Return<TokenInfo & { readonly token: string }, EvaError> {
      const grant = yield* attempt(() => {
        expectKeys("A token", request, ["principal", "scope"])
        if (request.scope !== undefined) checkScope(request.scope)
        return { principal: parseUser(request.principal), ...(request.scope && { scope: request.scope }) }
      })
      if (writer.refusal) return yield* writer.refusal
      const { secret, hash } = makeSecret("eva_user")
      const info = { id: `t_${randomId(host)}`, ...grant, createdAt: host.now() }
      yield* host.log.commit(writing(tokens.put([hash], [info.id, info.createdAt, JSON.stringify(grant)])))
      return { ...info, token: secret }
    }),
    list: select("ORDER BY created, id"),
    revoke: Effect.fnUntraced(function* (id: string): Effect.fn.Return<void, EvaError> {
      const [row] = yield* database.rows<[string]>("SELECT hash FROM tokens WHERE id = ?", [id])
      if (!row) return yield* new EvaError({ kind: "not_found", message: `There is no token ${quote(id)}.` })
      yield* host.log.commit(writing(tokens.remove(row)))
      revocations.announce(id)
    }, Effect.uninterruptible),
    /** Waits until any node revokes the token, so that what was opened with it can be closed. */
    whenRevoked: (id: string): Effect.Effect<void> => revocations.await(id),
    /** Whose token this is, if it is anyone's. A held store may have tokens that were revoked, so it accepts none. */
    identify: (token: string): Effect.Effect<TokenInfo | undefined, EvaError> =>
      Effect.flatMap(
        select("WHERE hash = ?", hashSecret(token)),
        ([info]) => (info && dispatch().held()) ?? Effect.succeed(info),
      ),
  }
})

/** Users' bearer tokens. Only their hashes are stored, and never in the log. */
export class Tokens extends Context.Service<Tokens, Effect.Success<typeof make>>()("evabus/Tokens") {
  static readonly layer: Layer.Layer<Tokens, never, Kernel> = Layer.effect(Tokens, make)
}
