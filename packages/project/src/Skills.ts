import { readdirSync } from "node:fs"
import { join, parse } from "node:path"
import { didYouMean, quote } from "@evabus/core"
import type { Findings } from "./Findings.ts"
import { admit, kindOf, type Loader, loadFile } from "./Folder.ts"
import { isCode, listEntries } from "./Listing.ts"
import { type Form, readMarkdown } from "./Markdown.ts"
import { type Members, type Part, partAt } from "./Part.ts"

const MAX_DESCRIPTION_CHARACTERS = 1024

/** The keys of the Agent Skills specification that are read, or that only inform people. */
const KEYS = ["name", "description", "license", "compatibility", "metadata"]

/** A top-level key with unquoted text, which may go on over indented lines. */
const UNQUOTED = /^(?!name:|metadata:)(?<key>[\w-]+):(?=\s)(?<text>(?:[^\S\n]|\n+[ \t])+[^\s"'|>#].*(?:\n+[ \t].*)*)/gmu

/** People write prose here, where YAML would trip on ": " and cut at " #". Each line keeps its number. */
const quoteProse = (header: string): string =>
  header.replaceAll(UNQUOTED, (_, key: string, text: string) => {
    const lines = text.split("\n").map((line) => line.trim())
    return `${key}: ${JSON.stringify(lines.filter(Boolean).join(" "))}${"\n".repeat(lines.length - 1)}`
  })

const form: Form = { noun: "a skill", example: ["description", "<when to use it>"], mend: quoteProse }

/** The skill in a Markdown file, or nothing once its problems are reported. */
const readSkill = async (file: string, name: string, findings: Findings): Promise<Part<object> | undefined> => {
  const markdown = await readMarkdown(file, form, findings)
  if (!markdown) return undefined
  const { value, body, locate } = markdown
  const { name: declared, description } = value
  if (declared !== undefined && JSON.stringify(declared).replaceAll('"', "").normalize() !== name.normalize()) {
    findings.report(locate(["name"]), `name must be ${quote(name)}, as the skill is on disk. Change one of the two.`)
  }
  for (const key of Object.keys(value).filter((each) => !KEYS.includes(each))) {
    findings.ignore(file, `the skill is loaded, but its key ${quote(key)} has no effect.${didYouMean(key, KEYS)}`)
  }
  const summary = typeof description === "string" ? description.trim() : ""
  if (summary === "" || Array.from(summary).length > MAX_DESCRIPTION_CHARACTERS) {
    const message = `description must say when to use the skill, in 1 to ${MAX_DESCRIPTION_CHARACTERS} characters.`
    findings.report(locate(["description"]), message)
    return undefined
  }
  return { value: { _tag: "Skill", description: summary, content: body }, locate }
}

const readSkillFolder = async (dir: string, name: string, findings: Findings): Promise<Part | undefined> => {
  const file = findings.attempt(dir, () => readdirSync(dir).toSorted())?.find((each) => /^skill\.md$/iu.test(each))
  if (file === undefined) {
    findings.report({ file: dir }, `this folder has no SKILL.md. Add one, or start the folder's name with "_".`)
    return undefined
  }
  const skill = await readSkill(join(dir, file), name, findings)
  return skill && { ...skill, value: { ...skill.value, dir } }
}

/** Each `x.md`, `x.ts` and `x/SKILL.md` in `folder`. */
export const loadSkills = async (folder: string, loader: Loader): Promise<Members> => {
  const { findings } = loader
  const skills: Members = new Map()
  for (const { name, path, isFolder } of listEntries(folder, findings)) {
    const stem = isFolder ? name : parse(name).name
    const add = (part: Part | undefined): void => admit(skills, stem, part ?? partAt(path, undefined), findings)
    if (isFolder) add(await readSkillFolder(path, stem, findings))
    else if (isCode(name)) admit(skills, stem, await loadFile(path, kindOf("Skill"), loader), findings)
    else if (/^readme\.md$/iu.test(name)) findings.ignore(path, "it is for people")
    else if (/\.md$/iu.test(name)) add(await readSkill(path, stem, findings))
    else findings.ignore(path, "a skill is a .md file, a .ts file, or a folder with a SKILL.md")
  }
  return skills
}
