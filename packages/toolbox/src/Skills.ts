import { type FindingsAt, members } from "@evabus/agent-runtime"
import { didYouMean, handled, invalid, notFound, parseFields, quote } from "@evabus/core"
import {
  type AgentSpec,
  type AnyTool,
  type Equipment,
  type EquipmentContext,
  mapDynamic,
  type MaybeDynamic,
  type SkillHandle,
} from "@evabus/session"
import * as Predicate from "effect/Predicate"
import { statSync } from "node:fs"
import { resolve } from "node:path"
import { fileURLToPath } from "node:url"
import { isRemoved } from "./Removal.ts"
import { decodeText, listSkillFiles, readSkillFile } from "./SkillFiles.ts"
import { copySkill, loadSkill } from "./SkillTools.ts"

export interface SkillOptions {
  /** When to use it. This is all that the model sees until it loads the skill. */
  readonly description: string
  readonly content: string
  /** The folder of its other files. */
  readonly dir?: string | URL | undefined
}

export interface Skill extends SkillOptions {
  readonly _tag: "Skill"
}

export type SkillSlots = Readonly<Record<string, MaybeDynamic<Skill>>>

/** Instructions that a model loads when it needs them. */
export const defineSkill = (options: SkillOptions): Skill => ({ ...options, _tag: "Skill" })

/** The Agent Skills format allows 1,024, which published skills pass. Every request carries each description. */
const MAX_DESCRIPTION_CHARACTERS = 4096

const parseSkill = (skill: Skill): Skill & { readonly dir: string | undefined } => {
  if (!Predicate.isTagged(skill, "Skill"))
    throw invalid("This is not a skill. Make one with defineSkill({ description, content }).")
  return parseFields("A skill", skill, {
    _tag: (tag) => tag,
    description(description) {
      if (typeof description !== "string" || description.trim() === "")
        throw invalid("description must tell the model when to use the skill.")
      if (Array.from(description.trim()).length > MAX_DESCRIPTION_CHARACTERS)
        throw invalid(`A skill's description has at most ${MAX_DESCRIPTION_CHARACTERS} characters.`)
      // On one line, a description cannot pass for more entries of the list.
      return description.trim().replaceAll(/\s+/gu, " ")
    },
    content(content) {
      if (typeof content !== "string") throw invalid("The content of a skill must be text.")
      return content
    },
    dir(given) {
      if (given === undefined) return undefined
      const dir = given instanceof URL ? fileURLToPath(given) : given
      if (typeof dir !== "string" || !statSync(dir, { throwIfNoEntry: false })?.isDirectory())
        throw invalid("dir must be the path of a folder that exists.")
      return resolve(dir)
    },
  })
}

export const parseSkillSlot = (
  slot: MaybeDynamic<Skill>,
  name: string,
): MaybeDynamic<ReturnType<typeof parseSkill>> => {
  if (!/^[\p{L}\p{N}\p{M}_-]{1,64}$/u.test(name))
    throw invalid(`The skill name ${quote(name)} must be 1 to 64 letters, digits, "-" or "_".`)
  return mapDynamic(slot, parseSkill)
}

/**
 * An agent's own skills, and those of its extensions. If `load_skill` is removed, only the agent's tools can read
 * them.
 */
export const skills = (
  own: SkillSlots | undefined,
  mounted: SkillSlots,
  at: FindingsAt,
  spec: () => AgentSpec,
): Array<Equipment> => {
  const slots = [...new Map([mounted, own].flatMap((given) => members(at, "skills", given, parseSkillSlot)))]
  if (slots.length === 0) return []

  const chosen = async ({ pick }: EquipmentContext): Promise<Map<string, ReturnType<typeof parseSkill>>> => {
    const found = new Map<string, ReturnType<typeof parseSkill>>()
    for (const [name, slot] of slots) {
      const skill = await pick(`skills.${name}`, slot)
      if (skill) found.set(name, skill)
    }
    return found
  }
  const getSkill = async (name: string, ctx: EquipmentContext): Promise<SkillHandle> => {
    const available = await chosen(ctx)
    const skill = available.get(name)
    if (!skill) {
      const message = `There is no skill ${quote(name)}.${didYouMean(name, available.keys())}`
      throw notFound(message)
    }
    const { description, content, dir } = skill
    return {
      name,
      description,
      content,
      files: () => handled(listSkillFiles(dir)),
      bytes: (path) => handled(readSkillFile(dir, path)),
      text: (path) => handled(readSkillFile(dir, path).then((bytes) => decodeText(path, bytes))),
    }
  }
  return [
    {
      async tools(ctx): Promise<Record<string, AnyTool>> {
        const available = [...(await chosen(ctx)).values()]
        if (available.length === 0) return {}
        const canCopy =
          available.some(({ dir }) => dir) && !["load_skill", "bash"].some((name) => isRemoved(spec(), name))
        return { load_skill: loadSkill, ...(canCopy && { copy_skill: copySkill }) }
      },
      async instructions(ctx) {
        const lines = Array.from(await chosen(ctx), ([name, { description }]) => `- ${name}: ${description}`)
        if (lines.length === 0 || isRemoved(spec(), "load_skill")) return undefined
        return `When one of these skills fits the task, call load_skill with its name first, and again if a summary has replaced its text.\n${lines.join("\n")}`
      },
      context: (_, equipped) => ({ getSkill: (name) => handled(getSkill(name, equipped)) }),
    },
  ]
}
