// Bundles the programs that tests start as processes, once for each run. From source, most of such a process's time goes
// into finding and loading several hundred modules.
import { globSync, mkdirSync, renameSync, writeFileSync } from "node:fs"
import { dirname, join, relative } from "node:path"
import { fileURLToPath, pathToFileURL } from "node:url"
import type { Rolldown } from "tsdown"
import type { TestProject } from "vitest/node"

const ROOT = dirname(import.meta.dirname)
const OUTPUT = join(ROOT, "node_modules/.cache/test-programs")
const RUNTIME = "packages/runtime/src/index.ts"
const LOADER = "packages/runtime/src/project-loader.ts"
const PROGRAMS = [
  "packages/cli/src/bin.ts",
  "packages/*/test/**/{victim,repeater,killed-subagent,tenants-program}.ts",
  RUNTIME,
  LOADER,
]

/** These look for files beside themselves, so they are loaded from where they are. */
const LEFT_IN_PLACE = /(?:\.program\.ts|\/Wasm\.ts|\/ConsoleBuild\.ts|\/packages\.cjs)$/u
const OTHER_PACKAGE = /^(?!@evabus\/|@effect\/|effect\/)[@a-z]/u

const nameOf = (source: string): string => source.replace(/\.ts$/u, "").replaceAll("/", "-")

/** The path of the script to give Node in place of `source`, which is one of `PROGRAMS`. */
export const bundled = (source: URL): string => join(OUTPUT, `${nameOf(relative(ROOT, fileURLToPath(source)))}.js`)

/** What a script that a test gives to `node -e` imports in place of "evabus". */
export const runtimeUrl: string = pathToFileURL(join(OUTPUT, `${nameOf(RUNTIME)}.js`)).href

const leaveInPlace: Rolldown.Plugin = {
  name: "leave-in-place",
  resolveId: {
    filter: { id: LEFT_IN_PLACE },
    handler: (name, importer) => ({ id: join(importer!, "..", name), external: "absolute" }),
  },
}

/** Another run may be reading the file. */
const replace = (name: string, text: string): void => {
  const draft = join(OUTPUT, `${process.pid}.tmp`)
  writeFileSync(draft, text)
  renameSync(draft, join(OUTPUT, name))
}

const build = async (): Promise<void> => {
  const { Rolldown } = await import("tsdown")
  const { output } = await Rolldown.build({
    cwd: ROOT,
    input: Object.fromEntries(globSync(PROGRAMS, { cwd: ROOT }).map((source) => [nameOf(source), join(ROOT, source)])),
    platform: "node",
    external: OTHER_PACKAGE,
    plugins: [leaveInPlace],
    // Node's compile cache goes by a file's path, so the names stay the same from one run to the next.
    output: { chunkFileNames: "[name].js", comments: false },
    checks: { ineffectiveDynamicImport: false },
    write: false,
  })
  mkdirSync(OUTPUT, { recursive: true })
  const imports = { "#evabus/project-loader": `./${nameOf(LOADER)}.js` }
  replace("package.json", JSON.stringify({ type: "module", imports }))
  for (const file of output) if (file.type === "chunk") replace(file.fileName, file.code)
}

/** Vitest's global setup. */
export const setup = (project: TestProject): Promise<void> => {
  project.onTestsRerun(build)
  return build()
}
