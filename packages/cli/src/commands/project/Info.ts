import { EvaError, type Info } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { setting } from "../../Folder.ts"
import { instant, section, table } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { show } from "../../Output.ts"

/** Each sender, and under it where its events go. */
const wiring = ({ edges, unheard }: Info): Array<string> => {
  const arrows = [...edges, ...unheard.map(({ from, pattern }) => ({ from, via: pattern, to: "(nobody)" }))]
  return [...Map.groupBy(arrows, ({ from }) => from)].flatMap(([from, out]) => [
    from,
    ...table(out.map(({ via, to }, index) => [`${index === out.length - 1 ? "└─" : "├─"} ${via}`, `──▶ ${to}`])),
  ])
}

export const warnings = ({ cycles, unheard, ignored }: Info): Array<string> => [
  ...cycles.map(
    (names) => `Cycle: ${names.join(", ")} can wake ${names.length > 1 ? "each other" : "itself"} without end.`,
  ),
  ...unheard.map(({ from, pattern }) => `Unheard: ${from} emits ${pattern}, and nobody subscribes to it.`),
  ...ignored.map(({ file, reason }) => `Ignored: ${file}: ${reason}`),
]

const describe = (info: Info, source: string): Array<string> => {
  const actors = info.actors.map(({ name, kind, on, emits }) => [
    kind === "actor" ? name : `${name} (${kind})`,
    `on ${on.join(", ") || "no topic"}`,
    emits ? `emits ${emits.join(", ") || "nothing"}` : "emits undeclared",
  ])
  const agents = info.actors.flatMap(({ name, model, tools = [], has = {} }) => {
    if (model === undefined) return []
    const slots = Object.entries(has).flatMap(([slot, names]) =>
      names.length > 0 ? [["", "", `${slot} ${names.join(", ")}`]] : [],
    )
    return [[name, model, tools.length > 0 ? `tools ${tools.join(", ")}` : "no tools of its own"], ...slots]
  })
  const schedules = info.schedules.map(({ name, cron, timeZone, topic, next }) => [
    name,
    `${cron} (${timeZone})`,
    `emits ${topic}`,
    `next at ${instant(next)}`,
  ])
  return [
    source,
    ...section("Actors", actors.length > 0 ? table(actors) : ["None. Each file in actors/ or workflows/ is one."]),
    ...section("Agents", table(agents)),
    ...section("Schedules", table(schedules)),
    ...section("Capabilities", info.capabilities?.map(({ name }) => name) ?? []),
    ...section("Typed topics", info.topics),
    ...section("Wiring", wiring(info)),
    ...section("Worth a look", warnings(info)),
  ]
}

/** What the daemon has loaded, or else what the folder holds. */
export const readInfo = async (dir: string): Promise<{ info: Info; source: string }> => {
  try {
    return await withDaemon(dir, async (eva, url) => ({ info: await eva.info(), source: `Running at ${url}` }))
  } catch (error) {
    // This folder says nothing about a daemon that was asked for by name.
    if (EvaError.from(error).kind !== "unavailable" || setting(dir, "EVA_URL") !== undefined) throw error
    const { inspectProject } = await import("@evabus/runtime")
    return { info: await inspectProject(dir), source: `Read from ${dir}; no daemon is running` }
  }
}

export const run = async ({ dir, json }: Shared): Promise<void> => {
  const { info, source } = await readInfo(dir)
  await show(json, info, () => describe(info, source))
}
