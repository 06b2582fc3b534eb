import { parse } from "node:path"
import { quote } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import { type Findings, readProse } from "./Findings.ts"
import { admit, kindOf, type Loader, loadFile, loadFolder } from "./Folder.ts"
import { Layout } from "./Layout.ts"
import { isCode, listEntries, listFiles } from "./Listing.ts"
import { childOf, type Members, type Part, partAt, recordOf } from "./Part.ts"
import { scheduleKind } from "./Schedules.ts"
import { loadSkills } from "./Skills.ts"

/** Gives an option its value, from an agent's folder and what `agent.ts` says of it. Nothing leaves it as given. */
export type Slot = (layout: Layout, given: Part, loader: Loader) => Promise<Part | undefined>

const reportTwice = (given: Part, file: string, what: string, findings: Findings): void =>
  findings.report(given.locate([]), `${what} is set here, and by ${findings.show(file)} too. Keep one of them.`)

/** The members from files beside those that `agent.ts` gives. */
export const merge = (found: Members, source: string, given: Part, findings: Findings): Part => {
  const members = new Map(found)
  const { value = {} } = given
  if (!Predicate.isObject(value) || Predicate.hasProperty(value, "_tag")) {
    findings.report(given.locate([]), `only an object of names can be joined with ${findings.show(source)}.`)
  } else {
    for (const [name, member] of Object.entries(value)) {
      const part = childOf(given, name, member)
      const rival = found.get(name)
      if (rival) reportTwice(part, rival.locate([]).file, quote(name), findings)
      else members.set(name, part)
    }
  }
  return recordOf(members, () => ({ file: source }))
}

/** A slot that is a record, with a member for each definition in the folder `name`. */
export const recordSlot =
  (name: string, load: (folder: string, loader: Loader) => Promise<Members>): Slot =>
  async (layout, given, loader) => {
    const folder = layout.take(`${name}/`)
    return folder === undefined ? undefined : merge(await load(folder, loader), folder, given, loader.findings)
  }

const flat = (name: string, define: string, tag?: string): Slot =>
  recordSlot(name, (folder, loader) => loadFolder(folder, { ...kindOf(define, tag), isFlat: true }, loader))

const unlessInstructions = (name: string): string | undefined =>
  isCode(name) || /\.(?:md|txt)$/iu.test(name) ? undefined : "it is not a .md, .txt or .ts file"

const instructions: Slot = async (layout, given, loader) => {
  const { findings } = loader
  const main = layout.take("instructions.md", "instructions.ts")
  const folder = layout.take("instructions/")
  const files = [...(main ? [main] : []), ...(folder ? listFiles(folder, unlessInstructions, findings) : [])]

  const parts: Array<Part> = []
  const add = (part: Part | undefined): void => {
    if (Array.isArray(part?.value)) parts.push(...part.value.map((item, index) => childOf(part, index, item)))
    else if (part?.value !== undefined) parts.push(part)
  }
  for (const file of files) {
    if (isCode(file)) {
      add(await loadFile(file, { ...kindOf("Instructions"), isNamed: file === main }, loader))
      continue
    }
    const text = findings.attempt(file, () => readProse(file).trim())
    if (text === "") findings.ignore(file, "it is empty")
    else add(partAt(file, text))
  }
  if (parts.length === 0) return undefined
  add(given)
  return {
    value: parts.map(({ value }) => value),
    locate: ([index = 0, ...path]) => (parts[Number(index)] ?? given).locate(path),
  }
}

const sandbox: Slot = async (layout, given, loader) => {
  const { findings } = loader
  const beside = layout.take("sandbox.ts")
  const folder = layout.take("sandbox/")
  const inner = folder === undefined ? undefined : new Layout(folder, findings)
  const inside = inner?.take("sandbox.ts")
  const seed = inner?.take("workspace/")
  inner?.close()

  const file = beside ?? inside
  if (beside && inside) findings.report({ file: inside }, `${findings.show(beside)} exists too. Keep one of them.`)
  if (file && given.value !== undefined) reportTwice(given, file, "sandbox", findings)
  const part = file ? await loadFile(file, { ...kindOf("Sandbox"), isNamed: true }, loader) : given
  if (seed === undefined || !part) return part

  const { value = { _tag: "Sandbox" }, locate } = part
  if (Predicate.isObject(value) && value["seed"] === undefined) return { value: { ...value, seed }, locate }
  if (Predicate.isObject(value)) reportTwice(childOf(part, "seed", undefined), seed, "seed", findings)
  else findings.report(locate([]), `${findings.show(seed)} needs a sandbox from defineSandbox({ ... }).`)
  return part
}

/** A connection's relative paths start at the project's folder, wherever the process was started. */
const connections: Slot = async (layout, given, loader) => {
  const { value, locate } = (await flat("connections", "McpConnection", "Connection")(layout, given, loader)) ?? given
  if (!Predicate.isObject(value)) return undefined
  const anchor = (each: unknown): unknown =>
    Predicate.isObject(each) ? { ...each, baseDir: each["baseDir"] ?? loader.dir } : each
  return { value: Object.fromEntries(Object.entries(value).map(([name, each]) => [name, anchor(each)])), locate }
}

const memory: Slot = async (layout, given, loader) => {
  const source = layout.take("memory.ts", "memory/")
  if (source === undefined) return undefined
  const kind = kindOf("Memory")
  if (!isCode(source))
    return merge(await loadFolder(source, { ...kind, isFlat: true }, loader), source, given, loader.findings)
  const notes = await loadFile(source, { ...kind, isNamed: true }, loader)
  return merge(new Map(notes && [["notes", notes]]), source, given, loader.findings)
}

/** Fills each of `slots` from `layout`, over the options that are `given`. */
export const fill = async (
  slots: Readonly<Record<string, Slot>>,
  layout: Layout,
  given: Part<Readonly<Record<string, unknown>>>,
  loader: Loader,
): Promise<Part<Record<string, unknown>>> => {
  const options: Members = new Map(Object.entries(given.value).map(([key, value]) => [key, childOf(given, key, value)]))
  for (const [name, slot] of Object.entries(slots)) {
    const part = await slot(layout, childOf(given, name, given.value[name]), loader)
    if (part) options.set(name, part)
  }
  layout.close()
  return recordOf(options, given.locate)
}

const extensionSlots = {
  tools: flat("tools", "Tool"),
  skills: recordSlot("skills", loadSkills),
  hooks: recordSlot("hooks", (folder, loader) => loadFolder(folder, kindOf("Hook"), loader)),
  commands: flat("commands", "Command"),
  connections,
  schedules: recordSlot("schedules", (folder, loader) => loadFolder(folder, scheduleKind, loader)),
}

/** `subagentsOf` gives the slot for the subagents of the extension with that name. */
export const loadExtensions = async (
  folder: string,
  loader: Loader,
  subagentsOf: (name: string) => Slot,
): Promise<Members> => {
  const { findings } = loader
  const extensions: Members = new Map()
  for (const { name, path, isFolder } of listEntries(folder, findings)) {
    if (isFolder) {
      const part = await fill(
        { ...extensionSlots, subagents: subagentsOf(name) },
        new Layout(path, findings),
        partAt(path, { _tag: "Extension" }),
        loader,
      )
      admit(extensions, name, part, findings)
    } else if (isCode(name))
      admit(extensions, parse(name).name, await loadFile(path, kindOf("Extension"), loader), findings)
    else findings.ignore(path, "an extension is a .ts file, or a folder with tools/, skills/ or hooks/")
  }
  return extensions
}

/** The options of an agent that files can give, apart from its subagents and its extensions, which may hold more. */
export const slots: Readonly<Record<string, Slot>> = {
  instructions,
  ...extensionSlots,
  channels: recordSlot("channels", (folder, loader) => loadFolder(folder, kindOf("Channel"), loader)),
  instrumentation: flat("instrumentation", "Instrumentation"),
  sandbox,
  memory,
}
