import { type ActorDefinition, type FindingsAt, members } from "@evabus/agent-runtime"
import { asGiven, invalid, parseFields, quote } from "@evabus/core"
import { type AnyTool, checkTool, checkToolName, mapDynamic, type MaybeDynamic } from "@evabus/session"
import * as Predicate from "effect/Predicate"
import { type Hook, hookDefinitions } from "./Hooks.ts"
import { parseSkillSlot, type SkillSlots } from "./Skills.ts"

export interface ExtensionOptions {
  readonly tools?: Readonly<Record<string, MaybeDynamic<AnyTool>>> | undefined
  readonly skills?: SkillSlots | undefined
  readonly hooks?: Readonly<Record<string, Hook>> | undefined
}

export interface Extension extends ExtensionOptions {
  readonly _tag: "Extension"
}

/** Tools, skills and hooks that an agent mounts together, each as `<prefix>__<name>`. */
export const defineExtension = (options: ExtensionOptions): Extension => ({ ...options, _tag: "Extension" })

/** Throws for a name that could not be told from what follows it in `<prefix>__<name>`. */
export const checkPrefix = (prefix: string): void => {
  if (!/^[A-Za-z\d-]+(?:_[A-Za-z\d-]+)*$/u.test(prefix) || prefix === "eva")
    throw invalid(`The name ${quote(prefix)} must be ASCII letters, digits, "-" and single "_" inside, and not "eva".`)
}

/** What an agent's extensions add to it, under their prefixes. */
export const mount = (
  agent: string,
  extensions: Readonly<Record<string, Extension>> | undefined,
  agentAt: FindingsAt,
): { tools: Record<string, MaybeDynamic<AnyTool>>; skills: SkillSlots; hooks: Array<ActorDefinition> } => {
  const mounted = members(agentAt, "extensions", extensions, (extension, name, at) => {
    checkPrefix(name)
    if (!Predicate.isTagged(extension, "Extension"))
      throw invalid("This is not an extension. Make one with defineExtension({ tools, skills, hooks }).")
    parseFields("An extension", extension, { _tag: asGiven, tools: asGiven, skills: asGiven, hooks: asGiven })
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
