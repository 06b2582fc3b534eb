import { type CallResult, decodeJson, encodeJson, expectSync, type Json, publicError, resultText } from "@evabus/core"
import { clip } from "./History.ts"
import type { Live } from "./Live.ts"
import type { AnyTool } from "./Tool.ts"
import { factsOf } from "./ToolSpec.ts"
import { logFailure } from "./UserCode.ts"

const shown = ({ spec }: Pick<Live, "spec">, text: string): string => {
  const kept = clip(text, spec.limits.toolResultBytes)
  if (kept.length === text.length) return text
  return `${kept}\n\n[Cut off here: this is the first ${Buffer.byteLength(kept)} of ${Buffer.byteLength(text)} bytes.]`
}

/** The call has had its effect, so a failure here leaves it finished. The output may not be meant for the model. */
const modelOutput = (live: Live, name: string, convert: (output: unknown) => unknown, output: unknown): Json => {
  try {
    return decodeJson(encodeJson("What it returned", expectSync("It", convert(output)), Infinity))
  } catch (error) {
    const message = logFailure(live, `toModelOutput of ${name} failed`, error)
    return `The tool ran, but its output cannot be shown, because toModelOutput failed. ${message}`
  }
}

/** The result of a call that returned `output`. It throws for an output that is not what the tool promised. */
export const success = (live: Live, name: string, tool: AnyTool, output: unknown): CallResult => {
  const shape = factsOf(tool).output
  const json = encodeJson("The output", shape ? shape.parse("The output", output) : output, Infinity)
  const value: Json = decodeJson(json)
  const told = tool.toModelOutput ? modelOutput(live, name, tool.toModelOutput, output) : value
  const whole = resultText({ status: "ok", output: told })
  const text = shown(live, whole)
  if (!tool.toModelOutput && text === whole) return { status: "ok", output: value }
  return { status: "ok", text, ...(json.length <= live.spec.limits.toolResultBytes && { output: value }) }
}

/** The result of a call that `happened` otherwise. It has the error's redacted message, and never its stack. */
export const failure = (live: Live, error: unknown, happened: string): CallResult => ({
  status: "error",
  text: shown(live, `The tool ${happened}. ${publicError(error, live.kernel.host.redact).message}`),
})
