import { readdirSync } from "node:fs"
import { basename, join, parse } from "node:path"
import { didYouMean, quote } from "@evabus/core"
import type { Findings } from "./Findings.ts"
import { admit, kindOf, type Loader, loadFile } from "./Folder.ts"
import { isCode, listEntries } from "./Listing.ts"
import { type Form, readMarkdown } from "./Markdown.ts"
import { type Members, type Part, partAt } from "./Part.ts"

/** The limit of the Agent Skills specification. A longer description is used whole. */
const USUAL_DESCRIPTION_CHARACTERS = 1024

/** The keys of the Agent Skills specification that are read, or that only inform people. */
const KEYS = ["name", "description", "license", "compatibility", "metadata"]

/** A top-level key with text that is not all in quotes, which may go on over indented lines. */
const UNQUOTED =
  /^(?!name:|metadata:)(?<key>[\w-]+):(?=\s)(?<text>(?:[^\S\n]|\n+[ \t])+(?:[^\s"'|>#]|"[^"\\\n]*"[ \t]*[^\s#]).*(?:\n+[ \t].*)*)/gmu

/** People write prose here, where YAML would trip on ": " and cut at " #". Each line keeps its number. */
const quoteProse = (header: string): string =>
  header.replaceAll(UNQUOTED, (_, key: string, text: string) => {
    const lines = text.split("\n").map((line) => line.trim())
    return `${key}: ${JSON.stringify(lines.filter(Boolean).join(" "))}${"\n".repeat(lines.length - 1)}`
  })

const form: Form = { noun: "a skill", example: ["description", "<when to use it>"], mend: quoteProse, isOptional: true }

/** The skill in a Markdown file, or nothing once its problems are reported. */
const readSkill = async (file: string, name: string, findings: Findings): Promise<Part<object> | undefined> => {
  const markdown = await readMarkdown(file, form, findings)
  if (!markdown) return undefined
  const { value, body, locate } = markdown
  const { name: declared, description } = value
  if (declared !== undefined && JSON.stringify(declared).replaceAll('"', "").normalize() !== name.normalize()) {
    findings.remark({ file }, `the skill is loaded as ${quote(name)}, its name on disk, and not by its key "name".`)
  }
  for (const key of Object.keys(value).filter((each) => !KEYS.includes(each))) {
    findings.ignore(file, `the skill is loaded, but its key ${quote(key)} has no effect.${didYouMean(key, KEYS)}`)
  }
  let summary = typeof description === "string" ? description.trim() : ""
  const isMisspelt = Object.keys(value).some(
    (key) => didYouMean(key.toLowerCase(), ["description"]) || /description$/iu.test(key),
  )
  if (description === undefined && !isMisspelt) {
    summary = /^[# \t]*([^#\s].*)/mu.exec(body)?.[1]?.trim() ?? ""
    // Front matter that has lost its opening line is not the skill's text.
    if (/^(?:name|description)\s*:/iu.test(summary) || /^description\s*:/imu.test(body.slice(0, 500))) summary = ""
    else findings.remark({ file }, "the skill is loaded, with its first line as the description that it lacks.")
  }
  if (summary === "") {
    const message = 'description must say when to use the skill. Put it at the top, between two lines of "---".'
    findings.report(locate(["description"]), message)
    return undefined
  }
  if (Array.from(summary).length > USUAL_DESCRIPTION_CHARACTERS) {
    const excess = `over the ${USUAL_DESCRIPTION_CHARACTERS} characters that the format allows`
    findings.remark({ file }, `the skill is loaded whole, though its description is ${excess}.`)
  }
  return { value: { _tag: "Skill", description: summary, content: body }, locate }
}

/** A name on disk, less what a skill's name cannot hold. */
const nameOf = (stem: string, path: string, findings: Findings): string => {
  const name = stem.replaceAll(/[^\p{L}\p{N}\p{M}_-]+/gu, "-")
  if (name !== stem) findings.remark({ file: path }, `the skill is loaded as ${quote(name)}.`)
  return name
}

/** Adds the skill in `dir`, or else those in its folders, since collections group their skills by subject. */
const addFolder = async (skills: Members, dir: string, findings: Findings): Promise<void> => {
  const names = findings.attempt(dir, () => readdirSync(dir).toSorted()) ?? []
  const file = names.find((each) => /^skill\.md$/iu.test(each))
  if (file !== undefined) {
    const name = nameOf(basename(dir), dir, findings)
    const skill = await readSkill(join(dir, file), name, findings)
    return admit(skills, name, skill ? { ...skill, value: { ...skill.value, dir } } : partAt(dir, undefined), findings)
  }
  const slip = names.find((each) => /^skills?\./iu.test(each))
  if (slip !== undefined)
    return findings.report({ file: dir }, `this folder has no SKILL.md. Check the name of ${slip}.`)
  for (const { path, isFolder } of listEntries(dir, findings)) {
    if (isFolder) await addFolder(skills, path, findings)
    else findings.ignore(path, "its folder has no SKILL.md, so it is part of no skill")
  }
}

/** Each `x.md` and `x.ts` in `folder`, and each `x/SKILL.md` at any depth. */
export const loadSkills = async (folder: string, loader: Loader): Promise<Members> => {
  const { findings } = loader
  const skills: Members = new Map()
  for (const { name, path, isFolder } of listEntries(folder, findings)) {
    if (isFolder) await addFolder(skills, path, findings)
    else if (isCode(name)) admit(skills, parse(name).name, await loadFile(path, kindOf("Skill"), loader), findings)
    else if (/^readme\.md$/iu.test(name)) findings.ignore(path, "it is for people")
    else if (/\.md$/iu.test(name)) {
      const stem = nameOf(parse(name).name, path, findings)
      admit(skills, stem, (await readSkill(path, stem, findings)) ?? partAt(path, undefined), findings)
    } else findings.ignore(path, "a skill is a .md file, a .ts file, or a folder with a SKILL.md")
  }
  return skills
}
