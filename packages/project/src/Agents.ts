import { existsSync, statSync } from "node:fs"
import { join, resolve } from "node:path"
import { didYouMean } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import type { Env } from "./Environment.ts"
import type { Path } from "./Findings.ts"
import { admit, type Kind, type Loader, loadFile } from "./Folder.ts"
import { Layout } from "./Layout.ts"
import { listEntries } from "./Listing.ts"
import { childOf, type Members, type Part, partAt } from "./Part.ts"
import { fill, loadExtensions, merge, recordSlot, slots } from "./Slots.ts"

/** Any one of these makes a folder an agent. */
const MARKS = ["instructions.md", "instructions.ts", "instructions/", "agent.ts"]
const PARTS = [
  ...MARKS,
  "subagents/",
  "extensions/",
  "sandbox.ts",
  "memory.ts",
  ...Object.keys(slots).map((name) => `${name}/`),
]
const TRIGGERS = ["channels/", "commands/", "schedules/"]

const optionsOf = (agent: unknown): Record<string, unknown> | undefined =>
  Predicate.isTagged(agent, "Agent") && Predicate.hasProperty(agent, "options") && Predicate.isObject(agent.options)
    ? agent.options
    : undefined

const agentFile: Kind = { define: "defineAgent", is: (value) => optionsOf(value) !== undefined, isNamed: true }

/** The layout of the agent in `folder`, which may keep it in an `agent/` beside a package's other files. */
const openAgent = (folder: string, { findings }: Loader): Layout => {
  const outer = new Layout(folder, findings)
  const inner = outer.take("agent/")
  if (inner === undefined) return outer
  for (const label of outer.left.filter((each) => PARTS.includes(each))) {
    findings.report(
      { file: outer.take(label) ?? folder },
      `this agent is in ${findings.show(inner)}/. Move this there.`,
    )
  }
  outer.close()
  return new Layout(inner, findings)
}

/**
 * Whether `layout` is an agent's. A folder that only looks like an agent is a problem, and any other is listed as
 * ignored.
 */
const holdsAgent = (layout: Layout, { findings }: Loader): boolean => {
  const { left, path } = layout
  if (left.some((label) => MARKS.includes(label))) return true
  const slip = left.find((label) => MARKS.includes(label.toLowerCase()) || didYouMean(label.toLowerCase(), MARKS))
  if (slip !== undefined || left.some((label) => PARTS.includes(label))) {
    const fix = slip === undefined ? "Add one." : `Check the name of ${slip}.`
    findings.report({ file: path }, `an agent needs instructions.md or agent.ts. ${fix}`)
  } else findings.ignore(path, "it has no instructions.md or agent.ts, so it is not an agent")
  return false
}

const MCP_CONFIG = ".mcp.json"

type AgentLoader = Loader & { readonly env: Env }

/** The options of `agent.ts`, with the servers of the folder's own `.mcp.json` and of `mcpConfig` among its connections. */
const withMcpConfig = async (
  given: Part<Record<string, unknown>>,
  folder: string,
  loader: AgentLoader,
): Promise<Part<Record<string, unknown>>> => {
  const { dir, findings } = loader
  const { mcpConfig = [], ...options } = given.value
  const files = new Set([join(folder, MCP_CONFIG)].filter((file) => existsSync(file)))
  for (const named of [mcpConfig].flat()) {
    if (typeof named === "string" && statSync(resolve(dir, named), { throwIfNoEntry: false })?.isFile())
      files.add(resolve(dir, named))
    else findings.report(given.locate(["mcpConfig"]), "mcpConfig must name a file, from the project's folder.")
  }
  if (files.size === 0) return { ...given, value: options }

  const { readMcpConfig } = await import("./McpConfig.ts")
  let connections = childOf(given, "connections", options["connections"])
  for (const file of files) {
    findings.use(file)
    connections = merge(readMcpConfig(file, loader, loader.env), file, connections, findings)
  }
  return {
    value: { ...options, connections: connections.value },
    locate: (path) => (path[0] === "connections" ? connections.locate(path.slice(1)) : given.locate(path)),
  }
}

/** The agent in `folder`, which will lie at `path` in the definitions. Paths into it lead straight to its options. */
const loadAgent = async (folder: string, path: Path, loader: AgentLoader): Promise<Part | undefined> => {
  const { findings } = loader
  const layout = openAgent(folder, loader)
  if (!holdsAgent(layout, loader)) return undefined

  const file = layout.take("agent.ts")
  const agent = (file && (await loadFile(file, agentFile, loader))) || partAt(layout.path, undefined)
  if (file && agent.value === undefined)
    for (const option of ["model", "description"]) findings.explain([...path, option])

  const isSubagent = path.length > 2
  for (const label of isSubagent ? TRIGGERS : []) {
    const entry = layout.take(label)
    if (entry === undefined) continue
    findings.report({ file: entry }, `a subagent has no ${label}: only its parent calls it. Move this to the parent.`)
  }

  const subagents = recordSlot("subagents", (inner) => loadEach(inner, [...path, "subagents"], loader))
  const extensions = recordSlot("extensions", (outer) =>
    loadExtensions(outer, loader, (name) =>
      recordSlot("subagents", (inner) => loadEach(inner, [...path, "extensions", name, "subagents"], loader)),
    ),
  )
  const given = await withMcpConfig({ value: optionsOf(agent.value) ?? {}, locate: agent.locate }, layout.path, loader)
  const { value: options, locate } = await fill({ ...slots, extensions, subagents }, layout, given, loader)
  return { value: { _tag: "Agent", options }, locate }
}

const loadEach = async (folder: string, path: Path, loader: AgentLoader): Promise<Members> => {
  const { findings } = loader
  const agents: Members = new Map()
  for (const { name, path: entry, isFolder } of listEntries(folder, findings)) {
    if (isFolder) admit(agents, name, await loadAgent(entry, [...path, name], loader), findings)
    else findings.ignore(entry, "an agent is a folder, with instructions.md or agent.ts in it")
  }
  return agents
}

/** At the root, these files are for the tools that people write the project with. An agent gets one only by naming it. */
const listRootFiles = ({ dir, findings }: Loader, toRoot: string): void => {
  const lines = {
    [MCP_CONFIG]: `To give one its servers, add mcpConfig: "${MCP_CONFIG}" to its agent.ts.`,
    "AGENTS.md": `To give one its text, put export { default } from "${toRoot}/AGENTS.md?raw" in its instructions/project.ts.`,
  }
  for (const [name, line] of Object.entries(lines))
    if (existsSync(join(dir, name))) findings.ignore(join(dir, name), `no agent names it. ${line}`)
}

/** The agents in the project's `agents/`, and the one in its `agent/`. */
export const loadAgents = async (loader: AgentLoader): Promise<Members> => {
  const [many, one] = [join(loader.dir, "agents"), join(loader.dir, "agent")]
  const exists = (folder: string): boolean => statSync(folder, { throwIfNoEntry: false })?.isDirectory() ?? false
  const agents: Members = exists(many) ? await loadEach(many, ["agents"], loader) : new Map()
  if (exists(one)) admit(agents, "agent", await loadAgent(one, ["agents", "agent"], loader), loader.findings)
  if (agents.size > 0) listRootFiles(loader, exists(many) ? "../../.." : "../..")
  return agents
}
