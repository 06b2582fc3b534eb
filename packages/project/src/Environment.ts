import { existsSync } from "node:fs"
import { join } from "node:path"
import { parseEnv } from "node:util"
import { type Findings, readProse } from "./Findings.ts"

export type Env = Record<string, string | undefined>

/** What each project's `.env` has put in `process.env`, which a later load must not take for the environment's own. */
const applied = new Map<string, Env>()

/**
 * Sets the `values` that `process.env` lacks, replacing those that `dir` had set before, and returns the earlier ones.
 */
export const applyEnv = (dir: string, values: Env): Env => {
  const before = applied.get(dir) ?? {}
  for (const [name, value] of Object.entries(before)) if (process.env[name] === value) delete process.env[name]
  const gaps = Object.fromEntries(Object.entries(values).filter(([name]) => process.env[name] === undefined))
  applied.set(dir, gaps)
  Object.assign(process.env, gaps)
  return before
}

/** `given` over the project's `.env`. Users' code reads `process.env`, so the file fills the gaps there too. */
export const loadEnv = (dir: string, given: Env, findings: Findings): Env => {
  const file = join(dir, ".env")
  const saved = existsSync(file) ? findings.attempt(file, () => parseEnv(readProse(file))) : undefined
  applyEnv(dir, {})
  const env = { ...given }
  applyEnv(dir, Object.fromEntries(Object.entries(saved ?? {}).map(([name, value]) => [name, (env[name] ??= value)])))
  return env
}

const placeholder = /\$\$\{|\$\{(?:(?<name>[A-Za-z_]\w*)(?::-(?<fallback>(?:(?!\$\{)[^}])*))?\}|[^}]*\}?)/gu

/** `text` with `${NAME}` and `${NAME:-default}` filled in, once: a variable's value is never read for more. */
export const substitute = (text: string, env: Env, report: (message: string) => void): string =>
  text.replaceAll(placeholder, (written, name: string | undefined, fallback: string | undefined) => {
    if (written === "$${") return "${"
    if (name === undefined) {
      // The text is not repeated, as it may be part of a secret.
      report("a ${ here starts no variable. Write ${NAME} or ${NAME:-default}, or $${ for a plain ${.")
      return written
    }
    const value = Object.hasOwn(env, name) ? env[name] : undefined
    if (fallback !== undefined) return value || fallback
    if (value === undefined) {
      report(`the variable ${name} is not set. Set it in the environment or in .env, or write \${${name}:-default}.`)
    }
    return value ?? written
  })
