import { type ActorDefinition, type FindingsAt, members } from "@evabus/agent-runtime"
import { asGiven, invalid, parseFields, quote } from "@evabus/core"
import { type AnyTool, checkTool, checkToolName, mapDynamic, type MaybeDynamic } from "@evabus/session"
import * as Predicate from "effect/Predicate"
import { type Hook, hookDefinitions } from "./Hooks.ts"
import { parseSkillSlot, type SkillSlots } from "./Skills.ts"

/** Their types are in packages that this one cannot import. They are checked as the agent's own are. */
type Definitions<Tag> = Readonly<Record<string, { readonly _tag: Tag }>> | undefined

/** What joins each name to the prefix. A connection's name is a prefix itself, and a command is typed by people. */
const SEPARATORS = { commands: "_", connections: "_", schedules: "__", subagents: "__" } as const

export interface ExtensionOptions {
  readonly tools?: Readonly<Record<string, MaybeDynamic<AnyTool>>> | undefined
  readonly skills?: SkillSlots | undefined
  readonly hooks?: Readonly<Record<string, Hook>> | undefined
  readonly commands?: Definitions<"Command">
  readonly connections?: Definitions<"McpConnection" | "OpenApiConnection">
  readonly schedules?: Definitions<"Schedule">
  readonly subagents?: Definitions<"Agent">
}

export interface Extension extends ExtensionOptions {
  readonly _tag: "Extension"
}

/** Parts that an agent mounts together, under one prefix. */
export const defineExtension = (options: ExtensionOptions): Extension => ({ ...options, _tag: "Extension" })

/** Throws for a name that could not be told from what follows it in `<prefix>__<name>`. */
export const checkPrefix = (prefix: string): void => {
  if (!/^[A-Za-z\d-]+(?:_[A-Za-z\d-]+)*$/u.test(prefix) || prefix === "eva")
    throw invalid(`The name ${quote(prefix)} must be ASCII letters, digits, "-" and single "_" inside, and not "eva".`)
}

/** `options` with the commands, connections, schedules and subagents of its extensions. Its own of the same name win. */
export const withExtensions = <
  Options extends { readonly extensions?: Readonly<Record<string, Extension>> | undefined },
>(
  options: Options,
  { findings, path }: FindingsAt,
): Options => {
  // `mount` reports what is not an extension.
  const extensions = Object.entries(options.extensions ?? {}).filter(([, each]) =>
    Predicate.isTagged(each, "Extension"),
  )
  const merged = Object.entries(SEPARATORS).flatMap(([slot, separator]) => {
    const brought = extensions.flatMap(([prefix, extension]) => {
      const at = { findings, path: [...path, "extensions", prefix] }
      const parts = members(at, slot, Reflect.get(extension, slot), (part: unknown) => part)
      return parts.map(([name, part]) => [prefix + separator + name, part] as const)
    })
    const clash = brought.find(([name], index) => brought.findIndex(([other]) => other === name) < index)
    if (clash)
      findings.problems.push({
        path: [...path, "extensions"],
        message: `Two of their ${slot} are named ${quote(clash[0])}. Rename one.`,
      })
    const own: object = Object(Reflect.get(options, slot))
    return brought.length > 0 ? [[slot, { ...Object.fromEntries(brought), ...own }]] : []
  })
  return { ...options, ...Object.fromEntries(merged) }
}

/** The tools, skills and hooks that an agent's extensions add to it, under their prefixes. */
export const mount = (
  agent: string,
  extensions: Readonly<Record<string, Extension>> | undefined,
  agentAt: FindingsAt,
): { tools: Record<string, MaybeDynamic<AnyTool>>; skills: SkillSlots; hooks: Array<ActorDefinition> } => {
  const mounted = members(agentAt, "extensions", extensions, (extension, name, at) => {
    checkPrefix(name)
    if (!Predicate.isTagged(extension, "Extension"))
      throw invalid("This is not an extension. Make one with defineExtension({ tools, skills, hooks }).")
    parseFields("An extension", extension, {
      _tag: asGiven,
      tools: asGiven,
      skills: asGiven,
      hooks: asGiven,
      commands: asGiven,
      connections: asGiven,
      schedules: asGiven,
      subagents: asGiven,
    })
    const prefix = `${name}__`
    const prefixed = <A>([member, value]: [string, A]): [string, A] => [prefix + member, value]

    // An extension's author cannot know the prefix, so its tools find its skills by their short names.
    const skillName = (skill: string): string => (Object.hasOwn(extension.skills ?? {}, skill) ? prefix + skill : skill)
    const withOwnSkills = (tool: AnyTool): AnyTool => ({
      ...checkTool(tool),
      execute: (input, ctx) => tool.execute(input, { ...ctx, getSkill: (skill) => ctx.getSkill(skillName(skill)) }),
    })
    return {
      tools: members(at, "tools", extension.tools, (slot, tool) => {
        checkToolName(prefix + tool)
        return mapDynamic(slot, withOwnSkills)
      }).map(prefixed),
      skills: members(at, "skills", extension.skills, (slot, skill) => parseSkillSlot(slot, prefix + skill)).map(
        prefixed,
      ),
      hooks: hookDefinitions(agent, extension.hooks, at, prefix),
    }
  }).map(([, parts]) => parts)
  return {
    tools: Object.fromEntries(mounted.flatMap(({ tools }) => tools)),
    skills: Object.fromEntries(mounted.flatMap(({ skills }) => skills)),
    hooks: mounted.flatMap(({ hooks }) => hooks),
  }
}
