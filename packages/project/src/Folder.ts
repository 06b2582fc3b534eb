import { realpathSync } from "node:fs"
import { basename, dirname, extname, relative, sep } from "node:path"
import { quote } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import { type Findings, type Path, type Place, placeAt } from "./Findings.ts"
import type { Importer } from "./Importer.ts"
import { listFiles, unlessCode } from "./Listing.ts"
import { type Members, type Part, partAt } from "./Part.ts"

/** What every step of one load works with. */
export interface Loader {
  /** The project's folder. */
  readonly dir: string
  readonly importer: Importer
  readonly findings: Findings
}

/** A sort of definition that is written one to a file, as its default export. */
export interface Kind {
  /** The function that makes one, such as `defineActor`. */
  readonly define: string
  readonly is: (value: unknown) => boolean
  /** Any default export is passed on, for the runtime's check to judge. */
  readonly isOpen?: boolean
  /** What to say of a definition that is easily put in this folder, and belongs in another. */
  readonly misplaced?: { readonly is: Kind["is"]; readonly advice: string }
  /** Its folder may hold no definitions in folders of its own. */
  readonly isFlat?: boolean
  /** Its file is known by its name, and so cannot be a helper. */
  readonly isNamed?: boolean
  /** For a kind that may also be written in Markdown. */
  readonly readMarkdown?: (file: string, findings: Findings) => Promise<Part>
  /** For a kind that may also be written in Lua. */
  readonly readLua?: Kind["readMarkdown"]
}

/** The kind that `define<name>` makes, whose values have a `_tag` that ends in `tag`. */
export const kindOf = (name: string, tag: string = name): Kind => ({
  define: `define${name}`,
  is: (value) => Predicate.hasProperty(value, "_tag") && String(value._tag).endsWith(tag),
  isOpen: true,
})

/** The line where `keys` are written, one inside the other, after the call to `define`. It reads text, not syntax. */
const findKeys = (file: string, text: string, define: string, keys: Path): Place => {
  let offset = text.search(new RegExp(String.raw`\b${define}\s*[(<]|export default`, "u"))
  for (const key of keys) {
    if (offset < 0 || typeof key !== "string" || !/^[\w-]+$/u.test(key)) break
    const written = new RegExp(String.raw`(?<=(?:^|[{,])\s*(?:async\s+)?["']?)${key}["']?\s*[:(,}]`, "mu")
    offset += Math.max(0, text.slice(offset).search(written))
  }
  return placeAt(file, text, offset)
}

/** The definition in `file`, or nothing for a helper. */
export const loadFile = async (file: string, kind: Kind, { importer, findings }: Loader): Promise<Part | undefined> => {
  const { define, is } = kind
  const real = findings.attempt(file, () => realpathSync(file))
  const exports = real === undefined ? undefined : await importer.import(real)
  if (real === undefined || !exports) return partAt(file, undefined)

  const value = exports["default"]
  const locate = (keys: Path): Place => findKeys(file, importer.textOf(real), define, keys)
  if (kind.misplaced?.is(value)) {
    findings.report(locate([]), kind.misplaced.advice)
    return { value: undefined, locate }
  }
  if (is(value) || (kind.isOpen && value !== undefined)) return { value, locate }

  if (!kind.isNamed && value === undefined && locate([]).line === undefined && !Object.values(exports).some(is)) {
    findings.ignore(file, "it has no default export, so it is taken for a helper")
    return undefined
  }
  const fault = value === undefined ? "there is no default export" : `the default export is not from ${define}`
  const otherwise = kind.isNamed ? "" : `, or start the file's name with "_" if it is a helper`
  findings.report(locate([]), `${fault}. Write "export default ${define}({ ... })"${otherwise}.`)
  return { value: undefined, locate }
}

/** Adds `part` to `members`, unless its name is taken, which is a problem. */
export const admit = (members: Members, name: string, part: Part | undefined, findings: Findings): void => {
  if (!part) return
  const rival = members.get(name)?.locate([])
  const { file } = part.locate([])
  if (rival) findings.report({ file }, `${findings.show(rival.file)} is named ${quote(name)} too. Rename one.`)
  else members.set(name, part)
}

/** Imports each definition under `folder`. Its name is its path, with "." between folders and no extension. */
export const loadFolder = async (folder: string, kind: Kind, loader: Loader): Promise<Members> => {
  const { findings } = loader
  const members: Members = new Map()
  const readerOf = (name: string): Kind["readMarkdown"] =>
    /(?<!^readme)\.md$/iu.test(basename(name)) ? kind.readMarkdown : name.endsWith(".lua") ? kind.readLua : undefined
  for (const file of listFiles(folder, (name) => (readerOf(name) ? undefined : unlessCode(name)), findings)) {
    const part = await (readerOf(file)?.(file, findings) ?? loadFile(file, kind, loader))
    if (part && kind.isFlat && dirname(file) !== folder) {
      findings.report({ file }, `${findings.show(folder)}/ is flat. Move this file up, or to lib/ if it is a helper.`)
    } else admit(members, relative(folder, file).slice(0, -extname(file).length).replaceAll(sep, "."), part, findings)
  }
  return members
}
