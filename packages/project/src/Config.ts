import { join } from "node:path"
import { unknownKeys } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import { type Env, substitute } from "./Environment.ts"
import { type Findings, type Path, type Place, readProse } from "./Findings.ts"

/**
 * The keys of `eva.yaml`; each becomes the field of the definitions with its name. Beside each are the dotted paths
 * in it that take a number or a boolean. Anywhere else a variable's value is text, so a key like `007` survives.
 */
const sections: ReadonlyMap<string, ReadonlyArray<RegExp>> = new Map([
  ["model", []],
  ["providers", [/^providers\..+\.(?:contextWindow|rate\.(?:limit|per))$/u, /^providers\..+\.prices\./u]],
  ["budgets", [/\.(?:usd|per)$/u]],
  ["policy", []],
  ["mcp", []],
  ["cors", []],
  ["logs", []],
  [
    "adapters",
    [
      /^adapters\.[^.]+\.(?:baudRate|\w+Bits|maxLineBytes|reconnect)$/u,
      /\.capabilities\..+\.(?:idempotent|timeout|maxOutputBytes|concurrency|(?:concurrency|rate|retry|breaker)\.\w+)$/u,
    ],
  ],
  ["routes", []],
  ["workers", [/\.(?:ordered|concurrency|(?:concurrency|rate|retry|loop)\.\w+)$/u]],
  ["retention", [/\.(?:maxBytes|maxAge)$/u]],
  ["limits", [/^limits\./u]],
])

export interface Config {
  /** The sections that are present, not yet checked. */
  readonly values: Record<string, unknown>
  readonly locate: (path: Path) => Place
}

const configName = /^eva(?:\.(?<environment>.+))?\.ya?ml$/u

/** `eva.yaml`, then the environment's overlay, as far as they exist. */
const chooseFiles = (
  dir: string,
  names: ReadonlyArray<string>,
  environment: string | undefined,
  findings: Findings,
): Array<string> => {
  const chosen = new Map<string | undefined, string>()
  for (const name of names.filter((candidate) => configName.test(candidate))) {
    const file = join(dir, name)
    const own = configName.exec(name)?.groups?.["environment"]
    const rival = chosen.get(own)
    if (own !== undefined && own !== environment) findings.ignore(file, `it applies only when EVA_ENV is ${own}`)
    else if (rival) findings.report({ file }, `${findings.show(rival)} exists too. Keep one of them.`)
    else chosen.set(own, file)
  }
  return [...new Set([chosen.get(undefined), chosen.get(environment)])].filter(Predicate.isString)
}

/** Maps merge key by key, and a key without a value is removed. Anything else in `over` replaces what was there. */
const overlay = (base: unknown, over: Record<string, unknown>): Record<string, unknown> => {
  const merged = new Map(Predicate.isObject(base) ? Object.entries(base) : [])
  for (const [key, value] of Object.entries(over)) {
    if (value === null) merged.delete(key)
    else merged.set(key, Predicate.isObject(value) ? overlay(merged.get(key), value) : value)
  }
  return Object.fromEntries(merged)
}

const mapText = (value: unknown, path: Path, change: (text: string, path: Path) => unknown): unknown => {
  if (Predicate.isString(value)) return change(value, path)
  if (Array.isArray(value)) return value.map((item, index) => mapText(item, [...path, index], change))
  if (!Predicate.isObject(value)) return value
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, mapText(item, [...path, key], change)]))
}

const asScalar = (text: string): string | number | boolean => {
  if (/^(?:true|false)$/iu.test(text)) return text.toLowerCase() === "true"
  return /^-?\d+(?:\.\d+)?$/u.test(text) ? Number(text) : text
}

/** The settings of the project whose folder holds `names`, with the overlay applied and variables filled in. */
export const loadConfig = async (
  project: { dir: string; names: ReadonlyArray<string>; environment: string | undefined; env: Env },
  findings: Findings,
): Promise<Config> => {
  const { dir, names, environment, env } = project
  const nothing: Config = { values: {}, locate: () => ({ file: join(dir, "eva.yaml") }) }
  const chosen = chooseFiles(dir, names, environment, findings)
  if (chosen.length === 0) return nothing

  // The parser takes 35 ms to import, which a project without settings is spared.
  const { parseYaml } = await import("./Yaml.ts")
  const files = chosen.flatMap(
    (file) => findings.attempt(file, () => parseYaml(file, readProse(file), "routes", findings)) ?? [],
  )
  const [base, over] = files
  if (!base || files.length < chosen.length) return nothing

  const locate = (path: Path): Place => {
    const [below, above] = [base.find(path), over?.find(path)]
    return above && above.depth >= below.depth ? above.place : below.place
  }

  // A section whose lines are all commented out is null too, and must not wipe the one beneath it.
  const changes = Object.entries(over?.value ?? {}).filter(([, value]) => value !== null)
  const merged = overlay(base.value, Object.fromEntries(changes))

  const values: Record<string, unknown> = {}
  for (const [key, value] of Object.entries(merged)) {
    const scalars = sections.get(key)
    for (const message of unknownKeys("key", { [key]: value }, [...sections.keys()])) {
      findings.report(locate([key]), message)
    }
    if (!scalars || value === null) continue
    values[key] = mapText(value, [key], (written, path) => {
      const text = substitute(written, env, (message) => {
        findings.report(locate(path), message)
        findings.explain(path)
      })
      return scalars.some((shape) => shape.test(path.join("."))) ? asScalar(text) : text
    })
  }
  return { values, locate }
}
