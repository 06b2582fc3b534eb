import type { Shape } from "@evabus/agent-runtime"
import { invalid } from "@evabus/core"

interface Field {
  readonly type?: unknown
  readonly items?: Field
  readonly anyOf?: ReadonlyArray<Field>
}

const fieldsOf = (shape: Shape | undefined): Array<[name: string, field: Field]> =>
  Object.entries<Field>(Object(shape?.jsonSchema()["properties"]))

const takes = (field: Field, type: string): boolean =>
  [field.type].flat().includes(type) || (field.anyOf ?? []).some((each) => takes(each, type))

/** A word that does not convert stays text, so that the schema reports it. */
const convert = (word: string, field: Field): unknown => {
  if ((takes(field, "number") || takes(field, "integer")) && /^-?\d+(?:\.\d+)?$/u.test(word)) return Number(word)
  return takes(field, "boolean") && /^(?:true|false)$/u.test(word) ? word === "true" : word
}

/** Phones type curly quotes. */
const WORD = /["“]([^"”]*)["”](?!\S)|\S+/gu

/** Such as `<service>` and `[count]`. */
export const usageOf = (shape: Shape | undefined): Array<string> => {
  const required = [shape?.jsonSchema()["required"]].flat()
  return fieldsOf(shape).map(([name]) => (required.includes(name) ? `<${name}>` : `[${name}]`))
}

/** Gives each field a word, or several in quotes, and the last field all that is left. */
export const parseWords = (shape: Shape | undefined, text: string): unknown => {
  const [fields, words] = [fieldsOf(shape), [...text.matchAll(WORD)]]
  if (fields.length === 0 && words.length > 0) throw invalid("This command takes no arguments.")
  const entries = fields.slice(0, words.length).map(([name, field], index) => {
    const own = index === fields.length - 1 ? words.slice(index) : words.slice(index, index + 1)
    const values = own.map(([word, quoted]) => quoted ?? word)
    if (takes(field, "array")) return [name, values.map((value) => convert(value, field.items ?? {}))]
    return [name, convert(own.length === 1 ? values[0]! : text.slice(own[0]!.index), field)]
  })
  return shape ? shape.parse("The command", Object.fromEntries(entries)) : {}
}
