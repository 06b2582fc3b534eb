import { relative } from "node:path"
import { placeAt, type ProjectProblem } from "./Findings.ts"

// An option of eve's is refused by the check of its definition. These spellings lie inside functions, where they would
// fail only when called, often inside a `try` that hides the failure.

const SPELLINGS: ReadonlyArray<readonly [RegExp, string]> = [
  [/\bctx\s*\.session\s*\??\.auth\b/gu, "ctx.session.auth is eve's. Use ctx.principal, whose id names the caller."],
  [
    /\.getSkill\((?:[^()]|\([^()]*\))*\)\s*\.file\(/gu,
    "getSkill(name).file(path) is eve's. Write (await ctx.getSkill(name)).text(path), or .bytes(path).",
  ],
  [
    /\bctx\s*\.session\s*\??\.(?:turn\??\.(?:id|sequence)|parent)\b/gu,
    "this field of ctx.session is eve's. Here it has id, agent, key, depth, and turn, a number.",
  ],
  [
    /\bprincipal\??\.principal(?:Id|Type)\b/gu,
    "this field of a principal is eve's. Here it has id, and may have roles.",
  ],
  [
    // Unless the file's own schema has a field of that name.
    /\bapproval\s*:?\s*(?:async\s*)?\(\s*\{[^}]*?\b(toolInput|toolName|approvedTools)\b(?<!\1\s*:[^]*\1)(?![^]*\b\1\s*:\s*(?:\{\s*type\b|\w+\.))/gu,
    "this approval takes eve's argument. Here it is (input, ctx), and a connection's also gets { name, risk }.",
  ],
]

const COMMENT = /^[ \t]*(?:\/\/.*|\/\*[^]*?\*\/)/gmu

/** The places where an agent's file, or one that imports evabus, still has eve's API. It reads text, not syntax. */
export const findEveSpellings = (file: string, text: string, dir: string): Array<ProjectProblem> => {
  if (!/^agents?[\\/]/u.test(relative(dir, file)) && !/from\s*["']evabus["'/]/u.test(text)) return []
  const code = text.replaceAll(COMMENT, (comment) => comment.replaceAll(/[^\n]/gu, " "))
  return SPELLINGS.flatMap(([spelling, message]) =>
    Array.from(code.matchAll(spelling), ({ index }) => ({ ...placeAt(file, code, index), message })),
  )
}
