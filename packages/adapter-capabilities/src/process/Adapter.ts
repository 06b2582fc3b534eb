import { type AdapterType, type Call, oneOf } from "@evabus/agent-runtime"
import {
  expectText,
  expectTextRecord,
  expectTexts,
  fieldNames,
  isEvaError,
  parseForeignJson,
  quote,
  type Redact,
  unavailable,
} from "@evabus/core"
import { Executor } from "@evabus/scheduler"
import { access, constants } from "node:fs/promises"
import { delimiter, resolve } from "node:path"
import { fillArguments } from "./Arguments.ts"
import { providerFault, run } from "./Run.ts"

const SHOWN_OUTPUT_CHARACTERS = 200

export interface ProcessOptions {
  /** A program. No shell reads it or its arguments. */
  readonly command: string
  readonly args?: ReadonlyArray<string> | undefined
  /** All that the program gets beside `PATH`, `HOME` and `EVA_IDEMPOTENCY_KEY`. */
  readonly env?: Readonly<Record<string, string>> | undefined
  /** Defaults to the project's folder. */
  readonly cwd?: string | undefined
}

export interface ProcessOffer {
  /** They follow the adapter's own. */
  readonly args?: ReadonlyArray<string> | undefined
  /** How to read standard output. Defaults to `json`. */
  readonly output?: "json" | "text" | undefined
}

const parseOutput = (text: string, redact: Redact): unknown => {
  try {
    return text.trim() === "" ? null : parseForeignJson(text)
  } catch (error) {
    if (isEvaError(error)) throw providerFault(error.message)
    const start = quote(redact(text).slice(0, SHOWN_OUTPUT_CHARACTERS))
    throw providerFault(`Its output is not JSON: ${start}. For plain text, set output: text.`)
  }
}

/** One run of a program for each call, with the input as a line of JSON on its standard input. */
export const processAdapter: AdapterType<ProcessOptions, ProcessOffer> = {
  options: fieldNames<ProcessOptions>({ command: true, args: true, env: true, cwd: true }),
  offerOptions: fieldNames<ProcessOffer>({ args: true, output: true }),
  make({ command, args: common = [], env: given, cwd: folder = "." }, { dir }) {
    expectText("command", command)
    expectTexts("args", common)
    expectTextRecord("env", given)
    expectText("cwd", folder)
    const cwd = resolve(dir, folder)
    const env = { PATH: process.env["PATH"], HOME: process.env["HOME"], ...given }

    const serve =
      (redact: Redact) =>
      ({ args = [], output }: ProcessOffer): Call =>
      async (input, { signal, idempotencyKey, maxOutputBytes }) => {
        const text = await run({
          command,
          args: fillArguments([...common, ...args], input),
          cwd,
          env: { ...env, EVA_IDEMPOTENCY_KEY: idempotencyKey },
          stdin: `${JSON.stringify(input)}\n`,
          maxOutputBytes,
          signal,
          redact,
        })
        return output === "text" ? text : parseOutput(text, redact)
      }

    return {
      offer({ args, output = "json" }) {
        expectTexts("args", args)
        oneOf("output", output, ["json", "text"])
      },
      open: Executor.useSync(({ redact }) => serve(redact)),
      async probe() {
        await access(cwd)
        const folders = command.includes("/") ? ["."] : (env.PATH ?? "").split(delimiter)
        for (const path of folders.map((each) => resolve(cwd, each, command))) {
          if (
            await access(path, constants.X_OK).then(
              () => true,
              () => false,
            )
          )
            return `${path} can be run.`
        }
        throw unavailable(`There is no program ${quote(command)} that can be run.`)
      },
    }
  },
}
