import { listOf, settled } from "@evabus/agent-runtime"
import { type Call, EvaError, quote, type SessionState, speakerOf } from "@evabus/core"
import { strictest, toVerdict, type Verdict } from "@evabus/policy"
import * as Predicate from "effect/Predicate"
import { isDeepStrictEqual } from "node:util"
import type { EquipmentContext } from "../define/Equipment.ts"
import type { Ruling } from "../machine/Inputs.ts"
import type { JsonSchema } from "../model/Model.ts"
import { logFailure, supervised, type Work } from "../run/Work.ts"
import { expectNoLoop } from "./Repeats.ts"
import { expand, fieldOf, listAt } from "./Schemas.ts"
import { type AnyTool, factsOf, type ToolContext } from "./Tool.ts"
import { CallEffects } from "./ToolContext.ts"
import { inputJson, isPlainObject, parseInput } from "./ToolInput.ts"

// A function that tests `input.amount > 50` on an input without `amount` answers "no need to ask". So it is given a
// copy that notes each read of a field that is neither there nor declared.

/** What the language and libraries read from any object, to see what it is. */
const PROBE = /^(?:then|toJSON|~.*)$/u
/** What an approval function ported from eve reads. These are a mistake even where the input is a record. */
const EVE_FIELDS = ["toolInput", "toolName", "approvedTools"]
const INDEX = /^-?\d+$/u

/** The schemas that `schema` declares for a field. Merely allowing other fields declares none. */
const declaredFor = (schema: unknown, name: string, isRoot: boolean): Array<unknown> => {
  const named = fieldOf(fieldOf(schema, "properties"), name)
  if (named !== undefined) return [named]
  if (isRoot && EVE_FIELDS.includes(name)) return []
  const patterns = Object.entries(fieldOf(schema, "patternProperties") ?? {})
  const matching = patterns.flatMap(([pattern, each]) => (new RegExp(pattern, "u").test(name) ? [each] : []))
  const other = fieldOf(schema, "additionalProperties")
  const isRecord =
    (Predicate.isObject(other) && Object.keys(other).length > 0) ||
    (!isRoot && other !== undefined && other !== false && fieldOf(schema, "properties") === undefined)
  return [...matching, ...(isRecord ? [other] : []), ...listAt(schema, "prefixItems"), ...listAt(schema, "items")]
}

/**
 * An approval function's own copy of the input. `given` is the model's arguments. `missing` gets the path of each field
 * that the function reads and does not find, unless the schema declares it and the model left it out.
 */
const watchedInput = (input: unknown, given: unknown, root: JsonSchema, missing: Set<string>): unknown => {
  const copies = new Map<object, unknown>()
  const watch = (value: unknown, raw: unknown, schemas: () => Array<unknown>, path: Array<string>): unknown => {
    if (typeof value !== "object" || value === null) return value
    if (copies.has(value)) return copies.get(value)
    if (value instanceof Date) return new Date(value)
    if (value instanceof Set) return new Set(value)
    if (value instanceof Map) return new Map(value)
    const isList = Array.isArray(value)
    if (!isList && Object.prototype.toString.call(value) !== "[object Object]") return value

    const declared = (name: string): Array<unknown> =>
      expand(root, schemas()).flatMap((schema) => declaredFor(schema, name, path.length === 0))
    const isInstance = !isList && !isPlainObject(value)
    const copy: object = isList ? [] : Object.create(Object.getPrototypeOf(value))
    const proxy = new Proxy(copy, {
      get(target, name) {
        if (isInstance && name in target && !Object.hasOwn(target, name) && name !== "constructor") {
          // A class's methods and getters may need its private fields, which no copy has.
          const member: unknown = Reflect.get(value, name)
          return typeof member === "function" ? member.bind(value) : member
        }
        if (typeof name === "string" && !(name in target) && !PROBE.test(name)) {
          const isFair = isList ? INDEX.test(name) : fieldOf(raw, name) === undefined && declared(name).length > 0
          if (!isFair) missing.add([...path, name].join("."))
        }
        return Reflect.get(target, name)
      },
    })
    copies.set(value, proxy)
    for (const [name, field] of Object.entries(value)) {
      const own = watch(field, fieldOf(raw, name), () => declared(name), [...path, name])
      Object.defineProperty(copy, name, { value: own, enumerable: true, writable: true, configurable: true })
    }
    return proxy
  }
  return watch(input, given, () => [root], [])
}

const ask = (reason: string): Verdict => ({ decision: "ask", reason })

const readMissing = (fields: ReadonlySet<string>): Verdict =>
  ask(
    `Its approval function read ${Array.from(fields, quote).join(", ")}, which the input does not have. ` +
      "The function's first argument is the tool's input itself.",
  )

const wasApproved = ({ requests }: SessionState, name: string): boolean =>
  requests.some(({ tool, via, resolution }) => tool === name && !via && resolution?.decision === "allow")

/** Takes one call to the gate, with the input that `execute` would get. It throws for arguments that do not fit. */
export const judgeCall = async (work: Work, call: Call, tool: AnyTool, equipped: EquipmentContext): Promise<Ruling> => {
  const { live, signal } = work
  const { state, spec, code, executor } = live
  const { risk, inputSchema, timeoutMillis } = factsOf(tool)
  const input = parseInput(tool, call)
  expectNoLoop(state, call, tool)
  live.judged.set(call.callId, { code, input })
  // Judged again, a function must not be given the responses to what it invoked about the earlier input.
  const part = call.phase === "requested" ? [] : [JSON.stringify(input.json)]

  /** Whatever goes wrong in an approval function, a person is asked, and told why. */
  const consult = async (approval: (input: unknown, ctx: ToolContext) => unknown): Promise<Verdict> => {
    const missing = new Set<string>()
    const deadline = executor.now() + timeoutMillis
    const limit = {
      deadline: () => deadline,
      error: () => new EvaError({ kind: "timeout", message: `It gave no answer in ${timeoutMillis} ms.` }),
    }
    const effects = new CallEffects(work, call.callId, { part: ["approval", ...part] })
    let verdict: Verdict
    try {
      const own = watchedInput(input.value, input.given, inputSchema, missing)
      const answer = await supervised(executor, signal, limit, async (inner) =>
        settled(executor, approval(own, effects.approvalContext(equipped, inner, call.tool)), () => inner),
      )
      verdict = toVerdict(answer)
      // An instance of a class cannot always be copied.
      if (!isDeepStrictEqual(inputJson(input.value, input.given), input.json))
        verdict = strictest([ask("Its approval function tried to change the input."), verdict])
    } catch (error) {
      signal.throwIfAborted()
      verdict = ask(`Its approval function failed: ${logFailure(live, `The approval of ${call.tool} failed`, error)}`)
    } finally {
      effects.end()
    }
    return missing.size > 0 ? strictest([readMissing(missing), verdict]) : verdict
  }

  const { decision, reason } = await spec.gate.judge({
    name: call.tool,
    risk,
    roles: speakerOf(state).roles,
    approvals: listOf(tool.approval).map((each) => (typeof each === "function" ? () => consult(each) : each)),
    approvedBefore: wasApproved(state, call.tool),
    uncertain:
      !tool.idempotent &&
      state.uncertain.some((cut) => cut.tool === call.tool && isDeepStrictEqual(cut.input, call.input)),
  })
  return {
    decision,
    reason: reason && executor.redact(reason),
    parsed: isDeepStrictEqual(input.json, call.input) ? undefined : input.json,
  }
}
