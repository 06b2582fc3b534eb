import { statSync } from "node:fs"
import { join } from "node:path"
import { didYouMean } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import type { Path } from "./Findings.ts"
import { admit, type Kind, type Loader, loadFile } from "./Folder.ts"
import { Layout } from "./Layout.ts"
import { listEntries } from "./Listing.ts"
import { type Members, type Part, partAt } from "./Part.ts"
import { fill, loadExtensions, recordSlot, slots } from "./Slots.ts"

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

/** The agent in `folder`, which will lie at `path` in the definitions. Paths into it lead straight to its options. */
const loadAgent = async (folder: string, path: Path, loader: Loader): Promise<Part | undefined> => {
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
  const given = { value: optionsOf(agent.value) ?? {}, locate: agent.locate }
  const { value: options, locate } = await fill({ ...slots, extensions, subagents }, layout, given, loader)
  return { value: { _tag: "Agent", options }, locate }
}

const loadEach = async (folder: string, path: Path, loader: Loader): Promise<Members> => {
  const { findings } = loader
  const agents: Members = new Map()
  for (const { name, path: entry, isFolder } of listEntries(folder, findings)) {
    if (isFolder) admit(agents, name, await loadAgent(entry, [...path, name], loader), findings)
    else findings.ignore(entry, "an agent is a folder, with instructions.md or agent.ts in it")
  }
  return agents
}

/** The agents in the project's `agents/`, and the one in its `agent/`. */
export const loadAgents = async (loader: Loader): Promise<Members> => {
  const [many, one] = [join(loader.dir, "agents"), join(loader.dir, "agent")]
  const exists = (folder: string): boolean => statSync(folder, { throwIfNoEntry: false })?.isDirectory() ?? false
  const agents: Members = exists(many) ? await loadEach(many, ["agents"], loader) : new Map()
  if (exists(one)) admit(agents, "agent", await loadAgent(one, ["agents", "agent"], loader), loader.findings)
  return agents
}
