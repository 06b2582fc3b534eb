import { type FindingsAt, missingPeer } from "@evabus/agent-runtime"
import { type A2aOffer, expectHttpUrl, expectText, expectTexts, ifGiven, invalid, parseFields } from "@evabus/core"

/** What an agent's card says beside its `description`. Anyone who can reach the daemon can read it. */
export interface A2aOptions {
  /** Defaults to the agent's name. */
  readonly name?: string | undefined
  /** The agent's own. Defaults to `1.0.0`. */
  readonly version?: string | undefined
  /** What callers can ask of it. Defaults to one skill, with the agent's description. */
  readonly skills?: A2aOffer["skills"] | undefined
}

const text =
  (what: string) =>
  (value: string): string => (expectText(what, value), value)

const parseSkills = (skills: A2aOffer["skills"]): A2aOffer["skills"] => {
  if (!Array.isArray(skills) || skills.length === 0) throw invalid("a2a.skills must be a list of at least one skill.")
  return skills.map((skill: A2aOffer["skills"][number]) =>
    parseFields("A skill in a2a.skills", skill, {
      id: text("A skill's id"),
      name: text("A skill's name"),
      description: text("A skill's description"),
      tags(tags) {
        expectTexts("A skill's tags", tags)
        if (!tags?.length) throw invalid("A skill needs at least one word in tags.")
        return tags
      },
      examples: (examples) => (expectTexts("A skill's examples", examples), examples),
    }),
  )
}

/** Checks an agent's `a2a`. Undefined if it is not served, or has a problem. */
export const compileOffer = (
  agent: string,
  {
    a2a = false,
    description,
    outputSchema,
  }: { a2a?: boolean | A2aOptions | undefined; description?: string | undefined; outputSchema?: unknown },
  { findings, path, env }: FindingsAt & { readonly env: NodeJS.ProcessEnv },
): A2aOffer | undefined =>
  findings.at(...path)("a2a", () => {
    if (a2a === false) return undefined
    const missing = missingPeer("@a2a-js/sdk", "Serving an agent over A2A")
    if (missing) throw invalid(missing)
    if (!description) throw invalid("An agent with a2a needs a description, for its card.")
    const publicUrl = env["EVA_PUBLIC_URL"] || undefined
    if (publicUrl) expectHttpUrl("EVA_PUBLIC_URL", publicUrl)
    const card = parseFields("a2a", a2a === true ? {} : a2a, {
      name: (name = agent) => text("a2a.name")(name),
      version: (version = "1.0.0") => text("a2a.version")(version),
      skills: ifGiven(parseSkills),
    })
    const { name, skills = [{ id: agent, name, description, tags: [agent] }] } = card
    return { ...card, agent, description, skills, answersJson: outputSchema !== undefined, publicUrl }
  })
