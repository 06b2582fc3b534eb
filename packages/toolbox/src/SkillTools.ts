import { EvaError } from "@evabus/core"
import { defineTool, type Tool } from "@evabus/session"
import * as Schema from "effect/Schema"
import { mayWrite } from "./sandbox/Files.ts"

/** The built-in tool `load_skill`. */
export const loadSkill: Tool<{ readonly name: string; readonly file?: string }, string> = defineTool({
  description: "Load a skill's instructions, or one of the files that they list.",
  inputSchema: Schema.Struct({ name: Schema.String, file: Schema.optionalKey(Schema.String) }),
  risk: "read",
  idempotent: true,
  async execute({ name, file }, ctx) {
    const skill = await ctx.getSkill(name)
    if (file) return skill.text(file)
    const files = await skill.files()
    if (files.length === 0) return skill.content
    return `${skill.content}\n\nIts files, which load_skill gives by name and file:\n${files.join("\n")}`
  },
})

/** The built-in tool `copy_skill`. A copy works with every back end, and no command can change the original. */
export const copySkill: Tool<{ readonly name: string }, string> = defineTool({
  description: "Copy a skill's files into your workspace, to run its scripts or use its assets.",
  inputSchema: Schema.Struct({ name: Schema.String }),
  idempotent: true,
  approval: [mayWrite],
  async execute({ name }, ctx) {
    const [skill, sandbox] = [await ctx.getSkill(name), await ctx.getSandbox()]
    const folder = `.skills/${name}`
    const files = await skill.files()
    const faults: Array<string> = []
    for (const file of files) {
      try {
        await sandbox.writeFile(`${folder}/${file}`, await skill.bytes(file))
      } catch (error) {
        ctx.abortSignal.throwIfAborted()
        faults.push(`Not copied: ${EvaError.from(error).message}`)
      }
    }
    const copied = `Copied ${files.length - faults.length} files to ${folder}, where the skill's paths start.`
    return [`${copied} Run a script through its interpreter.`, ...faults].join("\n")
  },
})
