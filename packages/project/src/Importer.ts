import { randomUUID } from "node:crypto"
import { isBuiltin, type LoadHookSync, registerHooks, type ResolveHookSync, setSourceMapsSupport } from "node:module"
import { relative, sep } from "node:path"
import { fileURLToPath, pathToFileURL } from "node:url"
import { isNativeError } from "node:util/types"
import { EvaError, quote } from "@evabus/core"
import { ResolverFactory } from "oxc-resolver"
import { findEveSpellings } from "./EveSpellings.ts"
import { type Findings, type Place, placeAt, readText } from "./Findings.ts"
import { compile, isTypeScript, type Source } from "./Source.ts"

/** Specifiers, such as "evabus", whose running copy users' code gets in place of an installed one. */
export type Modules = Readonly<Record<string, () => Promise<object>>>

export type Exports = Readonly<Record<string, unknown>>

type Target =
  | { readonly kind: "source" | "raw"; readonly file: string }
  | { readonly kind: "provided" | "package" }
  | { readonly kind: "missing"; readonly reason: string }

// A bundler or a test runner would take over an `import()` written here, and Node's hooks would never see it.
const NATIVE_IMPORT = "data:text/javascript,export default (url) => import(url)"

const importNatively = async (url: string): Promise<Exports> => {
  const native: { default: (url: string) => Promise<Exports> } = await import(/* @vite-ignore */ NATIVE_IMPORT)
  return native.default(url)
}

const adviseOn = (message: string): string => {
  if (message.includes("does not provide an export")) return 'Check the name; a type is passed on with "export type".'
  if (message === "Invalid or unexpected token") return "Remove syntax that Node cannot run, such as decorators."
  return "This was thrown while the project loaded."
}

const explainMissing = (specifier: string, reason: string): string => {
  if (/^eve(?:\/|$)/u.test(specifier))
    return `${quote(specifier)} is eve's. Import from "evabus", and see docs/start/coming-from-eve.md in its package.`
  if (specifier.startsWith("#")) return `cannot find ${quote(specifier)}. Check "imports" in package.json.`
  if (!reason.startsWith("Cannot find module")) {
    return `cannot resolve ${quote(specifier)}: ${reason}. Check package.json and tsconfig.json.`
  }
  const name = /^(?:@[\w.-]+\/)?\w[\w.-]*/u.exec(specifier)?.[0]
  const fix = name === undefined ? "Check the path." : `Check the name, or run "npm install ${name}".`
  return `cannot find ${quote(specifier)}. ${fix}`
}

/**
 * Importers by their mark. They are kept for the life of the process, since a handler may call `import()` at any time.
 */
const hooks = new Map<string, { readonly resolve: ResolveHookSync; readonly load: LoadHookSync }>()

const markOf = (url = ""): string => /\?(evabus=[\w-]+)#/u.exec(url)?.[1] ?? ""

/** One pair of hooks serves every importer. Node nests hooks, so a pair for each importer would overflow the stack. */
const hookIntoNode = (): unknown =>
  registerHooks({
    resolve: (specifier, context, next) =>
      (hooks.get(markOf(context.parentURL))?.resolve ?? next)(specifier, context, next),
    load: (url, context, next) => (hooks.get(markOf(url))?.load ?? next)(url, context, next),
  })

/**
 * Imports a user's files as ES modules. Their URLs carry this importer's mark, so each is evaluated once, and a new
 * importer evaluates them all afresh, helpers included. Installed packages are left to Node, and stay shared.
 */
export class Importer {
  readonly #mark = `evabus=${randomUUID()}`
  readonly #sources = new Map<string, Source>()
  readonly #provided = new Map<string, object>()
  readonly #resolver = new ResolverFactory({
    tsconfig: "auto",
    conditionNames: ["node", "import"],
    extensions: [".ts", ".tsx", ".mts", ".js", ".mjs", ".json"],
    extensionAlias: { ".js": [".ts", ".tsx", ".js"], ".mjs": [".mts", ".mjs"] },
  })
  readonly #dir: string
  readonly #modules: Modules
  readonly #findings: Findings

  constructor(dir: string, modules: Modules, findings: Findings) {
    this.#dir = dir
    this.#modules = modules
    this.#findings = findings
    Reflect.set(globalThis, Symbol.for(this.#mark), this.#provided)
    setSourceMapsSupport(true)
    if (hooks.size === 0) hookIntoNode()
    hooks.set(this.#mark, { resolve: this.#resolveHook, load: this.#loadHook })
  }

  /** What the file at the real path `file` exports, or nothing once the reasons are reported. */
  async import(file: string): Promise<Exports | undefined> {
    try {
      return (await this.#prepare(file, new Set())) ? await importNatively(this.#url(file)) : undefined
    } catch (thrown) {
      this.reportThrown(file, thrown)
      return undefined
    }
  }

  /** Drops what it has cached, once none of its code is expected to run. */
  release(): void {
    this.#sources.clear()
    this.#resolver.clearCache()
  }

  /** The text of a file that was imported. */
  textOf(file: string): string {
    return this.#sources.get(file)?.text ?? ""
  }

  /** Reports what users' code threw at the innermost of their own lines, or else against `file`. */
  reportThrown(file: string, thrown: unknown): void {
    const { message, cause = "" } = EvaError.from(thrown)
    // Unlike `instanceof`, this asks nothing of a Proxy.
    // oxlint-disable-next-line typescript/no-deprecated -- Node 22 lacks `Error.isError`
    const stack = isNativeError(thrown) ? String(thrown.stack) : cause
    const frames = stack.matchAll(/(?:^|at (?:async )?|\()(file:\/\/\S+?|(?:\/|[A-Z]:\\).+?):(\d+)(?::\d+\)?)?$/gmu)
    const places = frames.map(([, where = "", line]): Place => {
      return { file: where.startsWith("file:") ? fileURLToPath(where) : where, line: Number(line) }
    })
    const place = places.find((frame) => this.#sources.has(frame.file)) ?? { file }
    this.#findings.report(place, `${message.replace(/\.?$/u, ".")} ${adviseOn(message)}`)
  }

  /**
   * Whether `file` and all that it imports can be linked. Node stops at the first fault, and its hooks cannot wait
   * for a provided module, so the graph is walked ahead of it.
   */
  async #prepare(file: string, seen: Set<string>): Promise<boolean> {
    if (seen.has(file)) return true
    seen.add(file)
    const source = this.#findings.attempt(file, () => this.#source(file))
    if (!source) return false
    for (const { message, ...place } of [...source.problems, ...findEveSpellings(file, source.text, this.#dir)])
      this.#findings.report(place, message)

    let sound = source.problems.length === 0
    for (const { specifier, type } of source.imports) {
      if (!specifier) continue
      const target = this.#resolve(specifier, file)
      if (target.kind === "source") sound = (await this.#prepare(target.file, seen)) && sound
      if (target.kind === "raw") this.#findings.use(target.file)
      if (target.kind === "provided") this.#provided.set(specifier, await this.#modules[specifier]!())
      // An `import()` may be of an optional package, with its own `catch`.
      if (target.kind === "missing" && type !== "dynamic") {
        const offset = Math.max(source.text.indexOf(`"${specifier}"`), source.text.indexOf(`'${specifier}'`))
        this.#findings.report(placeAt(file, source.text, offset), explainMissing(specifier, target.reason))
        sound = false
      }
    }
    return sound
  }

  #source(file: string): Source {
    const source = this.#sources.get(file) ?? compile(file)
    this.#sources.set(file, source)
    return source
  }

  #resolve(specifier: string, importer: string): Target {
    if (Object.hasOwn(this.#modules, specifier)) return { kind: "provided" }
    if (isBuiltin(specifier) || /^(?:data|file):/u.test(specifier)) return { kind: "package" }
    const request = specifier.replace(/\?raw$/u, "")
    const { path: file, error = "" } = this.#resolver.resolveFileSync(importer, request)
    if (file === undefined) return { kind: "missing", reason: error }
    if (request !== specifier) return { kind: "raw", file }

    const steps = relative(this.#dir, file).split(sep)
    const isOwn = request.startsWith(".") || isTypeScript(file) || steps[0] !== ".."
    return { kind: isOwn && !steps.includes("node_modules") ? "source" : "package", file }
  }

  #url(file: string, kind = "source"): string {
    return `${pathToFileURL(file).href}?${this.#mark}#${kind}`
  }

  readonly #resolveHook: ResolveHookSync = (specifier, context, next) => {
    const target = this.#resolve(specifier, fileURLToPath(context.parentURL!))
    if (target.kind === "provided") return { url: `evabus:${specifier}?${this.#mark}#provided`, shortCircuit: true }
    if (target.kind !== "source" && target.kind !== "raw") return next(specifier, context)
    return { url: this.#url(target.file, target.kind), shortCircuit: true }
  }

  readonly #loadHook: LoadHookSync = (url, context, next) => {
    const source = this.#codeAt(new URL(url))
    return source === undefined ? next(url, context) : { format: "module", source, shortCircuit: true }
  }

  #codeAt(url: URL): string | undefined {
    if (url.hash === "#provided") return this.#reexport(url.pathname)
    const file = fileURLToPath(url)
    if (url.hash === "#raw") return `export default ${JSON.stringify(readText(file))}`
    const { code, problems } = this.#source(file)
    if (problems[0]) throw new SyntaxError(`${file}:${problems[0].line ?? 1}: ${problems[0].message}`)
    return code
  }

  #reexport(specifier: string): string {
    const provided = this.#provided.get(specifier)
    if (!provided) throw new Error(`Import ${quote(specifier)} by its literal name in a file that loads at start-up.`)
    const names = Object.keys(provided).map((name) => JSON.stringify(name))
    return [
      `const provided = globalThis[Symbol.for("${this.#mark}")].get(${JSON.stringify(specifier)})`,
      ...names.map((name, index) => `const _${index} = provided[${name}]; export { _${index} as ${name} }`),
    ].join("\n")
  }
}
