import { didYouMean } from "@evabus/core"
import type { Findings } from "./Findings.ts"
import { type Entry, listEntries } from "./Listing.ts"

/** An entry as layouts name it: a folder ends in "/", and code of any extension in ".ts". */
const labelOf = ({ name, isFolder }: Entry): string => (isFolder ? `${name}/` : name.replace(/\.m?[jt]s$/u, ".ts"))

/** A folder whose entries have fixed names. Each is taken by the step that knows it, and the rest are listed. */
export class Layout {
  readonly path: string
  readonly #findings: Findings
  readonly #known: Array<string> = []
  #left: ReadonlyArray<Entry>

  constructor(path: string, findings: Findings) {
    this.path = path
    this.#findings = findings
    this.#left = listEntries(path, findings)
  }

  /** The labels of what is not taken yet. */
  get left(): Array<string> {
    return this.#left.map(labelOf)
  }

  /** The path of the entry that has one of `labels`. A second such entry is a problem. */
  take(...labels: ReadonlyArray<string>): string | undefined {
    const [first, ...rivals] = this.#left.filter((entry) => labels.includes(labelOf(entry)))
    this.#left = this.#left.filter((entry) => !labels.includes(labelOf(entry)))
    this.#known.push(...labels)
    if (!first) return undefined
    for (const { path } of rivals) {
      this.#findings.report({ file: path }, `${this.#findings.show(first.path)} exists too. Keep one of them.`)
    }
    return first.path
  }

  /** Lists the entries that no step took as ignored. */
  close(): void {
    for (const entry of this.#left) {
      const hint = didYouMean(labelOf(entry).toLowerCase(), this.#known)
      this.#findings.ignore(entry.path, `nothing is loaded from this name.${hint}`)
    }
  }
}
