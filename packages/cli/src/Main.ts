import * as NodeServices from "@effect/platform-node/NodeServices"
import { type ErrorJson, EvaError, invalid } from "@evabus/core"
import * as CliConfig from "effect/cli/CliConfig"
import * as CliError from "effect/cli/CliError"
import * as CliOutput from "effect/cli/CliOutput"
import * as Command from "effect/cli/Command"
import * as GlobalFlag from "effect/cli/GlobalFlag"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Predicate from "effect/Predicate"
import { eva } from "./Commands.ts"
import { guardProcess, redact } from "./Faults.ts"
import { flush, outputClosed, remark } from "./Output.ts"

import manifest from "../../../package.json" with { type: "json" }

const environment = Layer.mergeAll(
  NodeServices.layer,
  CliConfig.layer({ builtIns: [GlobalFlag.Help, GlobalFlag.Version, GlobalFlag.Completions] }),
  CliOutput.layerPresenter({
    // A usage error is reported like any other, and leaves standard output empty.
    present: (event) => (event._tag === "InvalidInvocation" ? Effect.void : CliOutput.defaultPresenter.present(event)),
  }),
)

const usageError = ({ errors, commandPath }: CliError.ShowHelp): EvaError =>
  invalid([...errors.map((error) => error.message), `See "${commandPath.join(" ")} --help".`].join("\n"))

const report = (thrown: EvaError, json: boolean): void => {
  // Not `storedError`, which would cut a project's list of problems short.
  const error: ErrorJson = JSON.parse(JSON.stringify(thrown), (_, value) =>
    typeof value === "string" ? redact(value) : value,
  )
  if (json) return remark(JSON.stringify({ error }))
  const detail = error.kind === "internal" && error.cause !== undefined ? `\n${error.cause}` : ""
  remark(...`eva: ${error.message}${detail}`.split("\n"))
}

const isBrokenPipe = (error: unknown): boolean => Predicate.hasProperty(error, "code") && error.code === "EPIPE"

/** Runs `eva` with `args`, and gives its exit code. */
export const main = async (args: ReadonlyArray<string>): Promise<number> => {
  const hasCrashed = guardProcess()
  try {
    await Command.runWith(eva, { version: manifest.version })(args).pipe(
      Effect.catchTag("ShowHelp", (help) => (help.errors.length === 0 ? Effect.void : Effect.fail(usageError(help)))),
      Effect.provide(environment),
      Effect.runPromise,
    )
    await flush()
    if (outputClosed.aborted && !isBrokenPipe(outputClosed.reason)) {
      const reason = EvaError.from(outputClosed.reason).message
      throw new EvaError({ kind: "internal", message: `The output could not be written: ${reason}.` })
    }
    return hasCrashed() ? 1 : 0
  } catch (thrown) {
    const error = CliError.isCliError(thrown) ? invalid(thrown.message) : EvaError.from(thrown)
    report(error, args.includes("--json"))
    await flush()
    return error.exitCode
  }
}
