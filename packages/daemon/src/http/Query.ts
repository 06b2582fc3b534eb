import { type EvaError, invalid, quote, unknownKeys } from "@evabus/core"
import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import * as SchemaAST from "effect/SchemaAST"

type Fields = Readonly<Record<string, string | undefined>>

/** Decodes the text fields that a route declares with `schema`. `noun` names one of them in an error. */
export const decodeFields = (
  noun: string,
  schema: Schema.Top | undefined,
  fields: Fields,
): Effect.Effect<unknown, EvaError> =>
  schema === undefined
    ? Effect.succeed({})
    : // The contract's schemas need no services, which `Top` does not record.
      Schema.decodeUnknownEffect(schema as Schema.Codec<unknown, unknown>)(fields).pipe(
        Effect.mapError(({ message }) => invalid(`Bad ${noun}: ${message.replaceAll(/\s+/gu, " ")}.`)),
      )

/** The query string as the route declares it. Whatever `URLSearchParams` would pass over or mend is refused. */
export const readQuery: (schema: Schema.Top | undefined, search: string) => Effect.Effect<unknown, EvaError> =
  Effect.fnUntraced(function* (schema, search) {
    if (search === "") return yield* decodeFields("query parameter", schema, {})
    yield* Effect.try({
      try: () => decodeURIComponent(search),
      catch: () => invalid(`The query is not percent-encoded UTF-8. Write a "%" as "%25".`),
    })
    const parameters = new URLSearchParams(search)
    const fields = Object.fromEntries(parameters)
    const declared = schema && SchemaAST.isObjects(schema.ast) ? schema.ast.propertySignatures : []
    const known = declared.map(({ name }) => String(name))
    for (const name of Object.keys(fields)) {
      if (known.length === 0) return yield* invalid(`This route takes no query parameter, but got ${quote(name)}.`)
      if (!known.includes(name)) return yield* invalid(`The query has an ${unknownKeys("parameter", fields, known)[0]}`)
      if (parameters.getAll(name).length > 1) return yield* invalid(`The query has ${quote(name)} more than once.`)
    }
    return yield* decodeFields("query parameter", schema, fields)
  })
