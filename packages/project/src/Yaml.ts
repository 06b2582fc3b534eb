import * as Predicate from "effect/Predicate"
import { isAlias, isCollection, isMap, isNode, isScalar, parseDocument, visit, type YAMLError } from "yaml"
import { type Findings, type Path, type Place, placeAt } from "./Findings.ts"

export interface YamlFile {
  readonly value: Record<string, unknown>
  /** The nearest place to `path`, and how many of its steps this file decides. A list or a scalar decides them all. */
  readonly find: (path: Path) => { readonly place: Place; readonly depth: number }
}

const explain = (error: YAMLError, line: string): string => {
  if (/^ *\t/u.test(line)) return "a tab indents this line. Indent with spaces."
  if (line.includes("\u00a0")) return "this line has a no-break space. Replace it with a plain one."
  if (error.code === "DUPLICATE_KEY") return "this key is set twice. Keep one."
  if (error.code === "MULTIPLE_DOCS") return 'a second YAML document starts here. Remove the "---".'
  if (/[[{].*\$\{/u.test(line)) return 'a variable inside [ ] or { } needs quotes. Write "${NAME}".'
  // What the parser says after a colon is the offending text.
  return `${error.message.replace(/(?<=\w): .*/su, "")}. Correct the YAML; text with special characters needs quotes.`
}

/** The settings in `text`, or nothing once its problems are reported. No message repeats a value, which may be secret. */
export const parseYaml = (file: string, text: string, usualKey: string, findings: Findings): YamlFile | undefined => {
  const document = parseDocument(text, { merge: true, prettyErrors: false, stringKeys: true })
  const placeOf = (node: unknown): Place => placeAt(file, text, (isNode(node) ? node.range?.[0] : undefined) ?? -1)

  // One mistake makes the parser report several errors for a line.
  const lines = text.split("\n")
  const faults = new Map<number, string>()
  for (const error of [...document.errors, ...document.warnings]) {
    const { line = 1 } = placeAt(file, text, error.pos[0])
    if (!faults.has(line)) faults.set(line, explain(error, lines[line - 1] ?? ""))
  }
  visit(document, {
    Pair(_, { key, value }) {
      if (value !== null || !isScalar(key) || !String(key.value).includes(":")) return
      faults.set(placeOf(key).line ?? 1, "a colon here has no space after it. Add one.")
    },
    Alias(_, alias, parents) {
      const target = alias.resolve(document)
      if (target && !parents.includes(target)) return
      const { line = 1 } = placeOf(alias)
      faults.set(line, "a * here names no finished anchor. Define it above, or put the text in quotes.")
    },
  })
  faults.forEach((message, line) => findings.report({ file, line }, message))
  if (faults.size > 0) return undefined

  const value: unknown = document.toJS() ?? {}
  if (!Predicate.isObject(value)) {
    findings.report(
      placeOf(document.contents),
      `this file must hold keys with values. Start with one like "${usualKey}:".`,
    )
    return undefined
  }

  const find: YamlFile["find"] = (path) => {
    let node: unknown = document.contents
    let place: Place = { file }
    let inList = false
    for (const [depth, step] of path.entries()) {
      if (isAlias(node)) node = node.resolve(document)
      inList ||= depth > 0 && !isMap(node)
      const child = isCollection(node) ? node.get(step, true) : undefined
      const key = isMap(node) ? node.items.find((pair) => isScalar(pair.key) && pair.key.value === step)?.key : child
      if (key === undefined) return { place, depth: inList ? path.length : depth }
      place = placeOf(key)
      node = child
    }
    return { place, depth: path.length }
  }
  return { value, find }
}
