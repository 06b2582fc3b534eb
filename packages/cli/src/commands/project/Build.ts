import { describe } from "@evabus/agent-runtime"
import { invalid } from "@evabus/core"
import { setUp } from "@evabus/runtime/ports"
import { count } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { show } from "../../Output.ts"
import { refreshTypes } from "../../TypesFile.ts"
import { warnings } from "./Info.ts"

export const run = async ({ dir, json }: Shared): Promise<void> => {
  const setup = await setUp({ dir })
  await setup.project?.dispose()
  const info = describe(setup.program, Date.now())
  const { actors, schedules } = info
  // The usual cause is a deploy script in the wrong folder, which must not pass.
  if (actors.length + schedules.length === 0)
    throw invalid(`${dir} has no actor, workflow, agent or schedule. Is it the project's folder?`)
  refreshTypes(setup)
  const kinds = Map.groupBy(actors, ({ kind }) => kind)
  const parts = [...kinds].map(([kind, members]) => count(members.length, kind))
  await show(json, info, () => [
    ...warnings(info),
    `The project is valid: ${[...parts, count(schedules.length, "schedule")].join(", ")}.`,
  ])
}
