import { parseFields, quote } from "@evabus/core"
import { expectList } from "./Checks.ts"
import { allow, type Verdict } from "./Decision.ts"

/** Names of files or folders, at any depth and in any case. `*` stands for any text. */
export interface FileRules {
  /** Refused, beside the usual homes of secrets. */
  readonly deny?: ReadonlyArray<string> | undefined
  /** Exceptions to all that is refused, but `.eva`. */
  readonly allow?: ReadonlyArray<string> | undefined
}

const SECRETS = [
  ".env .env.* .envrc .netrc .npmrc .pypirc .pgpass .git-credentials .ssh .aws .gnupg .kube",
  "*.pem *.key *.p12 *.pfx id_rsa id_dsa id_ecdsa id_ed25519",
].flatMap((line) => line.split(" "))

const TEMPLATES = [".env.example", ".env.sample", ".env.template"]

const expectNames = (what: string, names: ReadonlyArray<string> | undefined): void =>
  expectList(what, names, /^[^/]+$/u, `a name without "/", such as "*.sqlite"`)

export const checkFileRules = (rules: FileRules): void => {
  parseFields("files", rules, {
    allow: (names) => expectNames("files.allow", names),
    deny: (names) => expectNames("files.deny", names),
  })
}

const anyOf = (names: ReadonlyArray<string>): string =>
  names.map((name) => name.replaceAll(/[$()+.?[\\\]^{|}]/gu, "\\$&").replaceAll("*", ".*")).join("|")

/** Matches the name of a file or folder that is out of bounds. */
export const refusedNames = (rules: FileRules): RegExp => {
  const secret = `(?!(?:${anyOf(TEMPLATES)})$)(?:${anyOf(SECRETS)})`
  const refused = `(?!(?:${anyOf(rules.allow ?? [])})$)(?:${secret}|${anyOf(rules.deny ?? [])})`
  return new RegExp(`^(?=.)(?:\\.eva|${refused})$`, "isu")
}

/** `path` is relative to the workspace, with its links and its `..` resolved as far as they lead. */
export const judgePath = (rules: FileRules, path: string): Verdict => {
  const names = path.split("/")
  if (path.startsWith("/") || names.includes("..")) return { decision: "deny", reason: "It is outside the workspace." }
  const refused = refusedNames(rules)
  const name = names.find((each) => refused.test(each))
  return name === undefined ? allow : { decision: "deny", reason: `${quote(name)} may hold secrets.` }
}
