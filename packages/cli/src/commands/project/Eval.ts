import { mkdirSync, writeFileSync } from "node:fs"
import { dirname } from "node:path"
import { EvaError, quote } from "@evabus/core"
import { type EvalResult, loadEvals, runEval, toJUnit } from "@evabus/testing"
import { count, table } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { print, remark } from "../../Output.ts"

interface Input extends Shared {
  readonly filter: string | undefined
  readonly junit: string | undefined
}

const describe = (results: ReadonlyArray<EvalResult>): Array<string> => [
  ...table([
    ["EVAL", "RESULT", "PASSED", "TOKENS", "SECONDS", "DESCRIPTION"],
    ...results.map(({ name, ok, passed, repeats, tokens, millis, description = "" }) => [
      name,
      ok ? "pass" : "FAIL",
      `${passed}/${repeats}`,
      tokens,
      (millis / 1000).toFixed(1),
      description,
    ]),
  ]),
  ...results.flatMap(({ name, failures }) =>
    [...new Set(failures)].flatMap((failure) => `\n${name}: ${failure}`.split("\n")),
  ),
]

export const run = async ({ dir, json, filter, junit }: Input): Promise<void> => {
  const chosen = [...(await loadEvals(dir))].filter(([name]) => name.includes(filter ?? ""))
  if (chosen.length === 0) {
    const message =
      filter === undefined
        ? "There are no evals. Add evals/<name>.eval.ts."
        : `No eval has ${quote(filter)} in its name.`
    throw new EvaError({ kind: "not_found", message })
  }

  const results: Array<EvalResult> = []
  for (const [name, definition] of chosen) {
    if (process.stderr.isTTY) remark(`Running ${name}`)
    results.push(await runEval(name, definition, { dir }))
  }
  await print(json ? results.map((result) => JSON.stringify(result)) : describe(results))
  if (junit !== undefined) {
    mkdirSync(dirname(junit), { recursive: true })
    writeFileSync(junit, toJUnit(results))
  }
  const failed = results.filter(({ ok }) => !ok).length
  if (failed > 0)
    throw new EvaError({ kind: "internal", message: `${failed} of ${count(results.length, "eval")} failed.` })
}
