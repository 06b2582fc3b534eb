import { type Findings, placeAt, readProse } from "./Findings.ts"
import type { Part } from "./Part.ts"

const FRONT_MATTER = /^(?<opening>\s*---[ \t]*\n)(?<header>(?:.*\n)*?)---[ \t]*(?:\n|$)/u

/** A sort of Markdown file that has its options in front matter. */
export interface Form {
  /** Such as "a skill". */
  readonly noun: string
  /** A key that every one has, and a value for it, to show in an error. */
  readonly example: readonly [key: string, value: string]
  /** Quotes what people leave unquoted and YAML would trip on. Each line must keep its number. */
  readonly mend: (header: string) => string
  /** The file may be all text, with no front matter. */
  readonly isOptional?: boolean
}

/** A file's front matter and the text below it, or nothing once its problems are reported. */
export const readMarkdown = async (
  file: string,
  { noun, example: [key, value], mend, isOptional }: Form,
  findings: Findings,
): Promise<(Part<Record<string, unknown>> & { readonly body: string }) | undefined> => {
  const text = findings.attempt(file, () => readProse(file))
  if (text === undefined) return undefined
  const match = FRONT_MATTER.exec(text)
  if (!match && isOptional && !/^\s*---/u.test(text))
    return { value: {}, body: text.trim(), locate: () => ({ file, line: 1 }) }
  if (!match) {
    const message = /^\s*---/u.test(text)
      ? 'the front matter never ends. Close it with a line of "---".'
      : `${noun} starts with front matter: a line of "---", "${key}: ${value}", and "---" again.`
    findings.report(placeAt(file, text, Math.max(0, text.search(/\S/u))), message)
    return undefined
  }
  const { opening = "", header = "" } = match.groups ?? {}
  const { parseYaml } = await import("./Yaml.ts")
  const source = opening.replaceAll(/[^\n]/gu, "") + mend(header)
  const yaml = findings.attempt(file, () => parseYaml(file, source, key, findings))
  if (!yaml) return undefined
  const body = text.slice(match[0].length).trim()
  return { value: yaml.value, body, locate: (path) => ({ line: 1, ...yaml.find(path).place }) }
}
