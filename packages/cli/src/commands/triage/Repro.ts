import { existsSync, mkdirSync, writeFileSync } from "node:fs"
import { dirname, join, relative, resolve, sep } from "node:path"
import { conflict, EvaError, type Recording } from "@evabus/core"
import { findOutsideFailures } from "@evabus/testing"
import { withDaemon } from "../../Daemon.ts"
import { instant, preview } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { show } from "../../Output.ts"

interface Input extends Shared {
  readonly id: string
  readonly out: string | undefined
  readonly runner: "node" | "vitest"
  readonly force: boolean
}

interface Trial {
  readonly failsOutside: ReadonlyArray<string>
  readonly reproduced: boolean
  readonly note: string
}

/** Runs the recording on the code in `dir`, which tells an error of that code from one that came from outside. */
const tryHere = async (recording: Recording, dir: string): Promise<Trial> => {
  const untried = (why: string): Trial => ({
    failsOutside: [],
    reproduced: false,
    note: `It was not tried here. ${why}`,
  })
  if (recording.error.message.startsWith("The process died")) return untried("This event kills the process.")
  try {
    const { failsOutside, isSame, error } = await findOutsideFailures(recording, { dir })
    const note = isSame
      ? `It fails here in the same way: ${recording.error.message}`
      : error
        ? `It fails here in another way: ${error.message}`
        : "It does not fail here. The code may be fixed already, or may depend on something that is not on record."
    return { failsOutside, reproduced: isSame, note }
  } catch (thrown) {
    return untried(
      `${EvaError.from(thrown).message} In the test, replace dir with your definitions if they are not in a folder.`,
    )
  }
}

/** In an object literal, a plain `"__proto__"` would set the prototype. */
const literal = (value: unknown): string =>
  JSON.stringify(value, null, 2).replace(/^( *)"__proto__":/gmu, '$1["__proto__"]:')

const sourceOf = (
  recording: Recording,
  { failsOutside }: Trial,
  toProject: string,
  runner: Input["runner"],
): string => {
  const { id, actor, time, error } = recording
  const name = `${actor} handles the event that failed with: ${preview(error.message.split("\n", 1)[0]!)}`
  const outside = [
    "    // The errors of these came from outside, so their calls to the outside throw those errors.",
    "    // Take a name out if the fix is before that call.",
    `    failsOutside: ${JSON.stringify(failsOutside)},`,
  ]
  return [
    `// The dead letter ${id} of ${instant(time)}. Known secrets are redacted, but not personal data.`,
    `import { join } from "node:path"`,
    `import { test } from "${runner === "node" ? "node:test" : "vitest"}"`,
    `import { reproduce } from "evabus/testing"`,
    "",
    `test(${JSON.stringify(name)}, { timeout: 60_000 }, async () => {`,
    "  // This rejects for as long as the code fails. It then gives { published, state, stoppedAt }, to assert on.",
    "  await reproduce(recording(), {",
    `    dir: join(import.meta.dirname, ${JSON.stringify(toProject)}),`,
    ...(failsOutside.length > 0 ? outside : []),
    "  })",
    "})",
    "",
    "function recording() {",
    `  return ${literal(recording).replaceAll("\n", "\n  ")}`,
    "}",
    "",
  ].join("\n")
}

export const run = async ({ dir, json, id, out, runner, force }: Input): Promise<void> => {
  const recording = await withDaemon(dir, (eva) => eva.recording(id))
  const file = out === undefined ? join(dir, "test", `${id.replace(/[^\w.-]/gu, "-")}.test.ts`) : resolve(out)
  if (!force && existsSync(file)) throw conflict(`${file} exists. Name another with --out, or replace it with --force.`)
  const trial = await tryHere(recording, dir)
  mkdirSync(dirname(file), { recursive: true })
  writeFileSync(file, sourceOf(recording, trial, relative(dirname(file), dir).replaceAll(sep, "/") || ".", runner))

  const [{ failsOutside, reproduced, note }, shown] = [trial, relative(process.cwd(), file)]
  await show(json, { file, reproduced, failsOutside, note }, () => [
    `Wrote ${shown}`,
    ...note.split("\n"),
    ...(failsOutside.length > 0
      ? [`The error came from outside, in ${failsOutside.join(", ")}. The test passes once the code handles it.`]
      : []),
    ...(recording.state?.isCurrent ? ["The state at the failure was not kept, so the test has today's."] : []),
    `Run it with: ${runner === "node" ? "node --test" : "npx vitest run"} ${shown}`,
  ])
}
