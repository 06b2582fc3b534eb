import { relative } from "node:path"
import { placeAt, type ProjectProblem } from "./Findings.ts"

// An option of eve's is refused by the check of its definition. These spellings lie inside functions, where they would
// fail only when called, often inside a `try` that hides the failure.

const ARGUMENTS = "Here an approval takes (input, ctx), and a connection's also gets { name, risk }."
const ANSWERS = `Return true to ask, false or "allow" to run, "deny", or { decision, reason }.`
const APPROVAL = `this approval takes eve's argument. ${ARGUMENTS}`

/** `only` is what a file must also hold, where another library could have the same spelling. */
const SPELLINGS: ReadonlyArray<readonly [spelling: RegExp, message: string, only?: RegExp]> = [
  [
    /\bctx\s*\.session\s*\??\.auth\b|(?<!\bctx\s*\.)\bsession\s*\??\.auth\s*\??\.(?:current|initiator)\b/gu,
    "ctx.session.auth is eve's. Use ctx.principal, whose id names the caller.",
  ],
  [
    /\.getSkill\((?:[^()]|\([^()]*\))*\)\s*\.file\(/gu,
    "getSkill(name).file(path) is eve's. Write (await ctx.getSkill(name)).text(path), or .bytes(path).",
  ],
  [
    /\bctx\s*\.session\s*\??\.(?:turn\??\.(?:id|sequence)|parent|predecessor|schedule)\b/gu,
    "this field of ctx.session is eve's. Here it has id, agent, key, depth, and turn, a number.",
  ],
  [
    /\bctx\s*\??\.(?:(?:approval|channel|conversation|messages)\b|(?:getToken|requireAuth|to)\()/gu,
    "this field of ctx is eve's, and a tool's ctx has none like it here. See docs/start/coming-from-eve.md in evabus.",
    /\bdefineTool\b/u,
  ],
  [
    /\b(?:principal|auth|caller|current|initiator)\??\.principal(?:Id|Type)\b/gu,
    "this field of a principal is eve's. Here it has id, and may have roles.",
  ],
  [
    // Unless the file's own schema has a field of that name.
    /\bapproval\s*:?\s*(?:async\s*)?\(\s*\{[^}]*?\b(toolInput|toolName|toolAnnotations|approvedTools)\b(?<!\1\s*:[^]*\1)(?![^]*\b\1\s*:\s*(?:\{\s*type\b|\w+\.))/gu,
    APPROVAL,
  ],
  [/\bctx\s*\??\.tool(?:Input|Annotations)\b/gu, APPROVAL],
  [/\bctx\s*\??\.toolName\b/gu, `ctx.toolName is eve's. ${ARGUMENTS}`, /\bdefine(?:Tool|\w+Connection)\b/u],
  [
    /\bapproval\s*:?\s*(?:async\s*)?\((?:(?!\bexecute\b)[^]){0,600}?(?:\breturn|=>|\?|\btype:|\s:)\s*["'](?:user-approval|not-applicable|approved|denied)["']/gu,
    `this approval gives eve's answer. ${ANSWERS}`,
  ],
  [
    // Node drops an import of types unread, so nothing else would notice a function that is written for these.
    /\bimport\b[^"';]*\bApproval(?:Context|Status|Policy)\b[^"';]*["'](?:evabus|eve(?:\/[^"']*)?)["']/gu,
    `this type of an approval is eve's. ${ARGUMENTS} ${ANSWERS}`,
  ],
  [
    /(?:\bsandbox|\bgetSandbox\(\)\))\s*\.(?:(?:run|readFile|writeFile)\(\s*\{|(?:(?:read|write)(?:Text|Binary)File|removePath|resolvePath|setNetworkPolicy|spawn)\()/gu,
    "this call of a sandbox is eve's. Here it has run(command, options), readFile(path), readBytes(path) and writeFile(path, content).",
    /\bgetSandbox\(/u,
  ],
  [
    /\btoModelOutput\b(?:(?!\bexecute\b)[^]){0,400}?\btype:\s*["'](?:text|json|error-text|content)["']\s*(?:as const\s*)?,\s*value\b/gu,
    "this toModelOutput returns eve's { type, value }. Return the value itself.",
    /\bdefineTool\b/u,
  ],
]

const COMMENT = /^[ \t]*(?:\/\/.*|\/\*[^]*?\*\/)/gmu

/** The places where an agent's file, or one that imports evabus, still has eve's API. It reads text, not syntax. */
export const findEveSpellings = (file: string, text: string, dir: string): Array<ProjectProblem> => {
  if (!/^agents?[\\/]/u.test(relative(dir, file)) && !/from\s*["']evabus["'/]/u.test(text)) return []
  const code = text.replaceAll(COMMENT, (comment) => comment.replaceAll(/[^\n]/gu, " "))
  return SPELLINGS.filter(([, , only]) => only?.test(code) ?? true).flatMap(([spelling, message]) =>
    Array.from(code.matchAll(spelling), ({ index }) => ({ ...placeAt(file, code, index), message })),
  )
}
