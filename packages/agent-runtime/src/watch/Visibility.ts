import {
  denied,
  encodeJson,
  expectSync,
  invalid,
  isOperator,
  isReserved,
  type Principal,
  quote,
  type ViewContext,
  withArticle,
} from "@evabus/core"
import type { ActorDefinition, Generation } from "../define/ActorDefinition.ts"

/** Who watches. */
export interface Viewer {
  readonly principal: Principal
  /** Set for the holder of a scoped token, who may watch only these. */
  readonly names?: ReadonlyArray<string> | undefined
}

/** What one viewer may see of one actor or workflow. */
export interface Visibility {
  readonly definition: ActorDefinition
  /** Absent where the viewer sees the whole value. */
  readonly view?: ActorDefinition["view"]
}

/** Throws unless `viewer` may watch `name`. A user cannot tell a name without a `view` from one that nothing has. */
export const visibilityOf = (
  { program, intake }: Generation["Service"],
  { principal, names }: Viewer,
  name: string,
): Visibility => {
  if (isOperator(principal)) {
    const definition = intake.actor(name)
    if (definition.kind === "actor" || definition.kind === "workflow") return { definition }
    throw invalid(`${name} is ${withArticle(definition.kind)}, and only an actor or a workflow can be watched.`)
  }
  if (names && !names.includes(name)) throw denied(`This token was not granted the name ${quote(name)}.`)
  const definition = program.actors.get(name)
  if (definition?.view) return { definition, view: definition.view }
  // Such a token may read the same state with `state`.
  if (names && definition?.kind === "actor" && !definition.isShared && !definition.on.some(isReserved))
    return { definition }
  throw denied(
    `There is no actor or workflow ${quote(name)} with a view, and without one only the operator may watch it.`,
  )
}

/** `value` as JSON, or what the view makes of it. */
export const shownOf = (
  { view }: Visibility,
  value: unknown,
  context: ViewContext,
  maxBytes: number,
): string | undefined => {
  if (!view) return JSON.stringify(value)
  const shown = expectSync("view", view(value, context))
  return shown === undefined ? undefined : encodeJson("What view returned", shown, maxBytes)
}
