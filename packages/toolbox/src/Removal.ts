import { type FindingsAt, members, oneOf } from "@evabus/agent-runtime"
import { didYouMean, invalid, quote } from "@evabus/core"
import { checkRules, type Rules } from "@evabus/policy"
import type { AgentSpec, AnyTool, MaybeDynamic } from "@evabus/session"
import * as Predicate from "effect/Predicate"

const BUILT_IN_TOOLS = [
  "bash",
  "read_file",
  "write_file",
  "edit_file",
  "glob",
  "grep",
  "web_fetch",
  "web_search",
  "todo",
  "ask_question",
  "agent",
  "load_skill",
  "copy_skill",
  "connection_search",
]

/** These come with an agent's own skills and connections, which would be of no use without them. */
const BROUGHT_TOOLS = ["load_skill", "copy_skill", "connection_search"]

export interface DisabledTool {
  readonly _tag: "DisabledTool"
}

/** In place of a tool: removes the built-in or mounted tool of that name. */
export const disableTool = (): DisabledTool => ({ _tag: "DisabledTool" })

const isDisabled = (slot: unknown): slot is DisabledTool => Predicate.isTagged(slot, "DisabledTool")

/** Whether the agent's rules leave it no way to call one of the built-in tools that only read. */
export const isRemoved = ({ gate }: AgentSpec, name: string): boolean => gate.deniesEveryone({ name, risk: "read" })

export interface ToolChoices {
  readonly tools?: Readonly<Record<string, MaybeDynamic<AnyTool> | DisabledTool>> | undefined
  /** Tools of any kind that the agent may not have: names, or the start of a name and `*`. */
  readonly disallowedTools?: ReadonlyArray<string> | undefined
  /** False removes every built-in tool that `tools` does not name, except those for skills and connections. */
  readonly defaultTools?: boolean | undefined
}

/**
 * An agent's own tools, and the rules that deny those it has removed: a tool that the gate can only deny is not offered,
 * whichever equipment brings it. `others` are the names of its subagents.
 */
export const parseRemovals = (
  options: ToolChoices,
  others: ReadonlyArray<string>,
  at: FindingsAt,
): { tools: Record<string, MaybeDynamic<AnyTool>>; removed: Rules | undefined } => {
  const { disallowedTools = [], defaultTools = true } = options
  const check = at.findings.at(...at.path)
  const denied: Array<string> = []
  // A name that is misspelt would leave in place the tool that it was meant to remove.
  const deny = (name: string, known: ReadonlyArray<string>): undefined => {
    if (!known.includes(name) && !name.includes("__") && !name.endsWith("*"))
      throw invalid(`There is no tool ${quote(name)} to remove.${didYouMean(name, known)}`)
    checkRules({ tools: { [name]: "deny" } })
    denied.push(name)
  }

  const own = members(at, "tools", options.tools, (slot, name) =>
    isDisabled(slot) ? deny(name, BUILT_IN_TOOLS) : (slot ?? null),
  )
  const names = [...own.map(([name]) => name), ...others]
  check("disallowedTools", () => {
    if (!Array.isArray(disallowedTools) || !disallowedTools.every(Predicate.isString))
      throw invalid("disallowedTools must be a list of tools' names.")
    for (const name of disallowedTools) deny(name, [...BUILT_IN_TOOLS, ...names])
  })
  if (check("defaultTools", () => oneOf("defaultTools", defaultTools, [true, false])) === false)
    denied.push(...BUILT_IN_TOOLS.filter((name) => !names.includes(name) && !BROUGHT_TOOLS.includes(name)))

  return {
    tools: Object.fromEntries(own),
    removed: denied.length > 0 ? { tools: Object.fromEntries(denied.map((name) => [name, "deny"])) } : undefined,
  }
}
