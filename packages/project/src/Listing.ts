import { readdirSync, realpathSync, statSync } from "node:fs"
import { join } from "node:path"
import { quote } from "@evabus/core"
import type { Findings } from "./Findings.ts"

export interface Entry {
  readonly name: string
  readonly path: string
  /** Links are followed. */
  readonly isFolder: boolean
}

/** Why a file has no effect in this folder, or undefined if it has one. */
export type Unwanted = (name: string) => string | undefined

export const isCode = (name: string): boolean => /\.m?[jt]s$/u.test(name)

export const unlessCode: Unwanted = (name) => (isCode(name) ? undefined : "it is not a .ts, .mts, .js or .mjs file")

/** Why an entry is never a definition, wherever it lies. */
const reasonToSkip = ({ name, isFolder }: Entry): string | undefined => {
  if (isFolder ? /^__\w+__$/u.test(name) : /\.(?:test|spec)(?:-d)?\.\w+$/u.test(name)) return "it holds tests"
  if (/^[._]/u.test(name)) return `its name starts with ${quote(name.charAt(0))}`
  if (isFolder) return name === "lib" || name === "node_modules" ? "it holds code for others to import" : undefined
  return /\.d\.m?ts$/u.test(name) ? "it only declares types" : undefined
}

/** Whether the folder at `path` is a link to one of those around it, which would be walked without end. */
const linksBack = (path: string): boolean => {
  const real = realpathSync(path)
  for (let inner = path, outer = join(path, ".."); outer !== inner; inner = outer, outer = join(outer, "..")) {
    if (realpathSync(outer) === real) return true
  }
  return false
}

/** What `folder` holds, in name order, less what is never a definition. That is listed as ignored. */
export const listEntries = (folder: string, findings: Findings): Array<Entry> =>
  (findings.attempt(folder, () => readdirSync(folder)) ?? []).toSorted().flatMap((name) => {
    const path = join(folder, name)
    const isFolder = findings.attempt(path, () => statSync(path, { throwIfNoEntry: false }))?.isDirectory() ?? false
    const entry = { name, path, isFolder }
    const reason =
      reasonToSkip(entry) ?? (isFolder && linksBack(path) ? "it links back to a folder that holds it" : undefined)
    if (reason === undefined) return [entry]
    findings.ignore(path, reason)
    return []
  })

/** The files under `folder`, at any depth and in name order. */
export const listFiles = (folder: string, unwanted: Unwanted, findings: Findings): Array<string> =>
  listEntries(folder, findings).flatMap(({ name, path, isFolder }) => {
    const reason = isFolder ? (/^tests?$/u.test(name) ? "it holds tests" : undefined) : unwanted(name)
    if (reason === undefined) return isFolder ? listFiles(path, unwanted, findings) : [path]
    findings.ignore(path, reason)
    return []
  })
