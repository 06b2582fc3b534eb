import { isSchedule } from "@evabus/scheduler"
import type { Findings } from "./Findings.ts"
import type { Kind } from "./Folder.ts"
import { type Form, readMarkdown } from "./Markdown.ts"
import { type Part, partAt } from "./Part.ts"

/** People leave a cron expression unquoted, where YAML would trip on a leading `*` or `@`. */
const quoteCron = (header: string): string =>
  header.replace(/^(cron:[ \t]+)([*@][^#\n]*?)(?=[ \t]*(?:#|$))/mu, '$1"$2"')

const form: Form = { noun: "a schedule", example: ["cron", "0 9 * * 1-5"], mend: quoteCron }

/** The front matter has the options, and the rest is the message. */
const readSchedule = async (file: string, findings: Findings): Promise<Part> => {
  const markdown = await readMarkdown(file, form, findings)
  if (!markdown) return partAt(file, undefined)
  const { value, body, locate } = markdown
  if ("message" in value) findings.report(locate(["message"]), "the message is the text below. Move this there.")
  return { value: { _tag: "Schedule", options: { ...value, message: body } }, locate }
}

export const scheduleKind: Kind = { define: "defineSchedule", is: isSchedule, readMarkdown: readSchedule }
