// A user's bundler takes the modules that evabus imports, and no other file. So workers' code, WebAssembly and the
// console's files become modules here.
import { readdirSync, readFileSync } from "node:fs"
import { basename, join } from "node:path"
import { fileURLToPath } from "node:url"
import { Rolldown } from "tsdown"
import { licenses } from "./Licenses.ts"

const CONSOLE = "dist/console"

/** just-bash needs these only for its own fetch, for `js-exec`, and for commands that have native code or further files. */
const LEFT_OUT = /^(?:guarded-fetch|run|typescript|sql\.js|@mongodb-js\/zstd|node-liblzma)$/u

const base64 = (path: string): string => readFileSync(path).toString("base64")

/** wasmoon takes its WebAssembly only from a file. The Lua worker has an `fs` of its own, and reads nothing else. */
const wasmModule = (): string => `import fs from "node:fs"
  fs.readFileSync = () => Buffer.from("${base64(fileURLToPath(import.meta.resolve("wasmoon/dist/glue.wasm")))}", "base64")
  export const wasm = "glue.wasm"`

const insideWorker: Rolldown.Plugin = {
  name: "inside-worker",
  resolveId: { filter: { id: LEFT_OUT }, handler: (name) => `\0absent:${name}` },
  load(id) {
    if (id.startsWith("\0absent:"))
      return `throw new Error("This command needs the whole just-bash package. Run: npm install just-bash")`
    return id.endsWith(join("adapter-lua", "src", "Wasm.ts")) ? wasmModule() : undefined
  },
}

/** The text of one module that needs nothing but Node. */
const bundleWorker = async (input: string): Promise<string> => {
  const { output } = await Rolldown.build({
    input,
    platform: "node",
    plugins: [insideWorker, licenses("dist/licenses")],
    // A worker takes a few helpers from other workspaces, and nothing else of them.
    treeshake: { moduleSideEffects: (id) => /node_modules|^\0absent:/u.test(id) },
    shimMissingExports: true,
    transform: { define: { __filename: "import.meta.filename", __dirname: "import.meta.dirname" } },
    output: { codeSplitting: false, minify: true, keepNames: true },
    logLevel: "silent",
    write: false,
  })
  return output[0].code
}

const consoleModule = (): string => {
  const files = Object.fromEntries(readdirSync(CONSOLE).map((name) => [name, base64(join(CONSOLE, name))]))
  return `const files = ${JSON.stringify(files)}
    export const readBuilt = async (name) => Buffer.from(files[name], "base64")`
}

export const embed = (consoleBuilt: Promise<void>): Rolldown.Plugin => ({
  name: "embed",
  resolveId: {
    filter: { id: /\/packages\.cjs$/u },
    async handler(name, importer) {
      if (/\.d\.[cm]?ts$/u.test(importer ?? "")) return undefined
      // Compiled, its `require` would become a call that bundlers do not know.
      this.emitFile({ type: "asset", fileName: basename(name), source: readFileSync(join(importer!, "..", name)) })
      return { id: name, external: true }
    },
  },
  load: {
    filter: { id: /(?:-worker\.program|ConsoleBuild)\.ts$/u },
    async handler(id) {
      if (id.endsWith("ConsoleBuild.ts")) return consoleBuilt.then(consoleModule)
      return `export const program = ${JSON.stringify(await bundleWorker(id.replace(".program.ts", ".ts")))}`
    },
  },
})
