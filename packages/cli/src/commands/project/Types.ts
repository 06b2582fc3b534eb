import { writeFileSync } from "node:fs"
import { join } from "node:path"
import { conflict, invalid } from "@evabus/core"
import { setUp } from "@evabus/runtime/ports"
import type { Shared } from "../../Input.ts"
import { show } from "../../Output.ts"
import { hasTypes, TYPES_FILE, typesOf } from "../../TypesFile.ts"

export const run = async ({ dir, json, check }: Shared & { readonly check: boolean }): Promise<void> => {
  const setup = await setUp({ dir })
  await setup.project?.dispose()
  if (setup.program.actors.size === 0)
    throw invalid(`${dir} has no actor, workflow or agent. Is it the project's folder?`)
  const text = typesOf(setup)
  const changed = !hasTypes(dir, text)
  if (changed && check) throw conflict(`${TYPES_FILE} is missing or out of date. Run "eva types", and commit it.`)
  if (changed) writeFileSync(join(dir, TYPES_FILE), text)
  await show(json, { file: TYPES_FILE, changed }, () => [
    changed ? `Wrote ${TYPES_FILE}.` : `${TYPES_FILE} is current.`,
  ])
}
