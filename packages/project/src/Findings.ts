import { isUtf8 } from "node:buffer"
import { readFileSync } from "node:fs"
import { relative, sep } from "node:path"
import { EvaError, inert, invalid } from "@evabus/core"

/** A place in a project. Its file is an absolute path until it is shown. */
export type Place = { readonly file: string; readonly line?: number }

/** What is wrong at a place, and the fix. An error's `context.problems` lists these. */
export type ProjectProblem = Place & { readonly message: string }

/** A way down into the definitions, such as `["routes", 0, "to"]`. */
export type Path = ReadonlyArray<string | number>

/** The line of `text` that holds `offset`, or no line for the -1 of a search that failed. */
export const placeAt = (file: string, text: string, offset: number): Place =>
  offset < 0 ? { file } : { file, line: text.slice(0, offset).split("\n").length }

const decoder = new TextDecoder()

/** A file's text, without its byte-order mark. */
export const readText = (file: string): string => {
  const bytes = readFileSync(file)
  // UTF-16 without a mark would pass for UTF-8, with a NUL beside each letter.
  if (!isUtf8(bytes) || bytes.subarray(0, 2).includes(0))
    throw invalid("this file is not UTF-8 text. Save it as UTF-8.")
  return decoder.decode(bytes)
}

/** The same, with its lines ended as on Unix, whatever saved it. */
export const readProse = (file: string): string => readText(file).replaceAll(/\r\n?/gu, "\n")

// A problem takes one line, and a terminal must not obey what a file's name or content holds.
const oneLine = (text: string): string => inert(text.replaceAll(/[\r\n]\s*/gu, " "))

const byFile = (a: Place, b: Place): number => Number(a.file > b.file) - Number(a.file < b.file)

/** Collects the problems of one load, so that the first problem does not hide the others. */
export class Findings {
  readonly #dir: string
  readonly #problems = new Map<string, ProjectProblem>()
  readonly #explained: Array<Path> = []
  readonly #ignored: Array<{ file: string; reason: string }> = []
  readonly #remarks = new Map<string, { file: string; reason: string }>()
  readonly #used = new Set<string>()

  constructor(dir: string) {
    this.#dir = dir
  }

  /** A file as its user names it: from the project's folder, with `/` on every system. */
  show(file: string): string {
    return relative(this.#dir, file).replaceAll(sep, "/")
  }

  /** A problem counts once, however many files lead to it. */
  report(place: Place, message: string): void {
    const file = this.show(place.file)
    const line = place.line === undefined ? "" : `:${place.line}`
    this.#problems.set(oneLine(`${file}${line}: ${message}`), { ...place, file, message })
  }

  /** What `read` gives, or nothing once its failure is reported against `file`. */
  attempt<A>(file: string, read: () => A): A | undefined {
    try {
      return read()
    } catch (thrown) {
      this.report({ file }, EvaError.from(thrown).message)
      return undefined
    }
  }

  /** Notes that the value at `path` is wrong for a reason already reported, which a later check would only echo. */
  explain(path: Path): void {
    this.#explained.push(path)
  }

  isExplained(path: Path): boolean {
    return this.#explained.some((prefix) => prefix.every((step, depth) => step === path[depth]))
  }

  ignore(file: string, reason: string): void {
    this.#ignored.push({ file: this.show(file), reason })
  }

  /** Lists an oddity of a file that is loaded all the same. */
  remark({ file, line }: Place, reason: string): void {
    const shown = this.show(file) + (line === undefined ? "" : `:${line}`)
    this.#remarks.set(`${shown} ${reason}`, { file: shown, reason })
  }

  /** Notes that something names `file`, which is then not ignored, wherever it lies. */
  use(file: string): void {
    this.#used.add(this.show(file))
  }

  get ignored(): ReadonlyArray<{ file: string; reason: string }> {
    return [...this.#ignored.filter(({ file }) => !this.#used.has(file)), ...this.#remarks.values()].toSorted(byFile)
  }

  /** Throws one error for all of the problems, if there are any. */
  conclude(): void {
    if (this.#problems.size === 0) return
    const sorted = [...this.#problems].toSorted(([, a], [, b]) => byFile(a, b) || (a.line ?? 0) - (b.line ?? 0))
    throw new EvaError({
      kind: "invalid_argument",
      message: sorted.map(([text]) => text).join("\n"),
      context: { problems: sorted.map(([, problem]) => problem) },
    })
  }
}
