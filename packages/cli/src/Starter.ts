import { existsSync, readdirSync, readFileSync } from "node:fs"
import { dirname, join, relative } from "node:path"
import manifest from "../../../package.json" with { type: "json" }
import { defaultExportOf, renderTypes, TYPES_FILE } from "./TypesFile.ts"

const STARTER = join("examples", "starter")
/** The starter's one agent. Each agent that is asked for is a copy of it. */
export const STARTER_AGENT = "assistant"

/** The folder of the evabus package that is running: a checkout, or an installed copy. */
export const packageRoot = (folder: string = import.meta.dirname): string =>
  existsSync(join(folder, STARTER)) || folder === dirname(folder) ? folder : packageRoot(dirname(folder))

export interface Choices {
  readonly name: string
  readonly agents: ReadonlyArray<string>
  /** Where npm gets evabus. */
  readonly source: string
}

const json = (value: object): string => `${JSON.stringify(value, null, 2)}\n`

const packageJson = ({ name, source }: Choices): string => {
  const known = manifest.devDependencies
  // `eva` runs on a packaged Node where the machine's own is too old, and then the project needs one too.
  const needsNode = process.execPath.includes("node_modules")
  return json({
    name,
    private: true,
    type: "module",
    scripts: { dev: "eva dev", start: "eva serve", build: "eva build", test: "node --test", eval: "eva eval" },
    dependencies: {
      evabus: source,
      zod: known.zod,
      ...(needsNode && { node: known.node }),
    },
    devDependencies: { "@types/node": known["@types/node"] },
    ...(needsNode && { allowScripts: { node: true } }),
  })
}

const compilerOptions = {
  target: "esnext",
  module: "nodenext",
  types: ["node"],
  strict: true,
  allowImportingTsExtensions: true,
  verbatimModuleSyntax: true,
  skipLibCheck: true,
  noEmit: true,
}

const starterTypes = (agents: ReadonlyArray<string>): string =>
  renderTypes([
    ["tasks", defaultExportOf("actors/tasks.ts")],
    ...agents.map((name) => [name, defaultExportOf(`agents/${name}/agent.ts`)] as const),
  ])

/** The text of each file of a new project, by its path. */
export const starterFiles = (choices: Choices): Map<string, string> => {
  const folder = join(packageRoot(), STARTER)
  const files = new Map([
    ["package.json", packageJson(choices)],
    ["tsconfig.json", json({ compilerOptions })],
    [TYPES_FILE, starterTypes(choices.agents)],
    [".gitignore", "node_modules/\n.eva/\n.env\n"],
  ])
  for (const entry of readdirSync(folder, { recursive: true, withFileTypes: true })) {
    const path = relative(folder, join(entry.parentPath, entry.name))
    if (!entry.isFile() || path.startsWith(".")) continue
    const text = readFileSync(join(folder, path), "utf8")
    for (const agent of path.includes(STARTER_AGENT) ? choices.agents : choices.agents.slice(0, 1))
      files.set(path.replace(STARTER_AGENT, agent), text.replaceAll(STARTER_AGENT, agent))
  }
  return files
}
