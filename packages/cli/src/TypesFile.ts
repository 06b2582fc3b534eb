import { existsSync, readFileSync, statSync, writeFileSync } from "node:fs"
import { join, relative, sep } from "node:path"
import { EvaError, REMINDERS } from "@evabus/core"
import type { Setup } from "@evabus/runtime/ports"
import { remark } from "./Output.ts"

export const TYPES_FILE = "eva-env.d.ts"

const SECTIONS = { actor: "actors", workflow: "workflows", agent: "agents", worker: "workers" }

/** The type of the default export of the project's file at `path`. */
export const defaultExportOf = (path: string): string => `typeof import(${JSON.stringify(`./${path}`)}).default`

/** The declaration file for these names and their types. It only points at files, so editing one does not outdate it. */
export const renderTypes = (types: ReadonlyArray<readonly [name: string, type: string]>): string =>
  [
    `// Written by "eva types", and kept current by "eva dev" and "eva build". Commit it, and do not edit it.`,
    `import "evabus"`,
    "",
    `declare module "evabus" {`,
    "  interface Register {",
    "    definitions: {",
    ...types.map(([name, type]) => `      ${JSON.stringify(name)}: ${type}`).toSorted(),
    "    }",
    "  }",
    "}",
    "",
  ].join("\n")

/** The declaration file of a loaded project. What is not written in TypeScript has a name and no types. */
export const typesOf = ({ program, project, agents }: Setup): string => {
  const { dir, fileOf } = project!
  const typeOf = (section: string, name: string): string => {
    const file = fileOf(section, name)
    if (/\.m?ts$/u.test(file)) return defaultExportOf(relative(dir, file).replaceAll(sep, "/"))
    const isPlainAgent = section === "agents" && statSync(file, { throwIfNoEntry: false })?.isDirectory()
    return isPlainAgent ? `import("evabus").Agent<never, unknown, string>` : "unknown"
  }
  return renderTypes(
    [...program.actors.values()].flatMap(({ name, kind, internal, capability }): Array<[string, string]> => {
      if (capability) return [[`capability:${capability.name}`, typeOf("capabilities", capability.name)]]
      // The names of an agent's parts follow from its own.
      const isPart = kind === "actor" && agents.some((agent) => name === agent.name + REMINDERS)
      return internal || isPart ? [] : [[name, typeOf(SECTIONS[kind], name)]]
    }),
  )
}

const unformatted = (text: string): string => text.replaceAll(/[\s"';]/gu, "")

/** Whether the project's declaration file has this text, whatever git or a formatter has done to it. */
export const hasTypes = (dir: string, text: string): boolean =>
  existsSync(join(dir, TYPES_FILE)) && unformatted(readFileSync(join(dir, TYPES_FILE), "utf8")) === unformatted(text)

/** Brings the declaration file up to date, if the project has one. A failure is only reported, since nothing runs from it. */
export const refreshTypes = (setup: Setup): void => {
  const { dir } = setup.project!
  try {
    if (!existsSync(join(dir, TYPES_FILE))) return
    const text = typesOf(setup)
    if (!hasTypes(dir, text)) writeFileSync(join(dir, TYPES_FILE), text)
  } catch (error) {
    remark(`${TYPES_FILE} is out of date: ${EvaError.from(error).message}`)
  }
}
