import { didYouMean, quote } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import { findNodeAtLocation, type Node, type ParseError, parseTree, printParseErrorCode } from "jsonc-parser"
import { homedir } from "node:os"
import { type Env, substitute } from "./Environment.ts"
import { type Findings, type Path, placeAt, readProse } from "./Findings.ts"
import { admit, type Loader } from "./Folder.ts"
import { childOf, type Members, type Part } from "./Part.ts"

type Fields = Record<string, unknown>

/** Each key that MCP clients write, and the option that it sets. */
const KEYS: ReadonlyMap<string, string> = new Map([
  ...["type", "command", "args", "env", "cwd", "url", "headers", "description", "oauth", "disabled", "enabled"].map(
    (key) => [key, key] as const,
  ),
  ["transport", "type"],
  ["transportType", "type"],
  ["serverUrl", "url"],
  ["httpUrl", "url"],
  ["tools", "allow"],
  ["includeTools", "allow"],
  ["enabledTools", "allow"],
  ["excludeTools", "block"],
  ["disabledTools", "block"],
])

/** To pass over a slip in one of these would give the agent tools that the file means to keep from it. */
const RESTRICTING_KEYS = ["disabled", "enabled", "includeTools", "enabledTools", "excludeTools", "disabledTools"]

const MAX_NAME_CHARACTERS = 32

/** Editors allow comments and trailing commas in this file. No message repeats a value, which may be secret. */
const readJson = (file: string, findings: Findings): Part | undefined => {
  const text = findings.attempt(file, () => readProse(file))
  if (text === undefined) return undefined
  const errors: Array<ParseError> = []
  const root = parseTree(text, errors, { allowTrailingComma: true })
  if (errors[0] || !root) {
    const { error, offset } = errors[0]!
    const reason = printParseErrorCode(error)
      .replaceAll(/\B(?=[A-Z])/gu, " ")
      .toLowerCase()
    findings.report(placeAt(file, text, offset), `this is not valid JSON: ${reason}. Check its quotes and commas.`)
    return undefined
  }
  const reportRepeats = ({ type, children = [] }: Node): void => {
    const keys = type === "object" ? children.map((property) => property.children![0]!) : []
    for (const key of keys.filter(({ value }, index) => keys.findIndex((other) => other.value === value) < index))
      findings.report(placeAt(file, text, key.offset), "this key is set twice. Keep one.")
    children.forEach(reportRepeats)
  }
  reportRepeats(root)
  const nearest = (path: Path): Node => findNodeAtLocation(root, [...path]) ?? nearest(path.slice(0, -1))
  // A number here is text for a command or a header, and a float would round a long ID and shorten `3.10`.
  const valueOf = (node: Node): unknown => {
    const { type, offset, length, children = [] } = node
    if (type === "array") return children.map(valueOf)
    if (type === "object")
      return Object.fromEntries(children.map(({ children: pair = [] }) => [pair[0]!.value, valueOf(pair[1]!)]))
    return type === "number" ? text.slice(offset, offset + length) : node.value
  }
  return { value: valueOf(root), locate: (path) => placeAt(file, text, nearest(path).offset) }
}

/** A part with its variables filled in. A flag in `args`, `env` or `headers` becomes its text. */
const expand = (part: Part, env: Env, findings: Findings, isNested = false): unknown => {
  const { value } = part
  const inner = (key: string | number, each: unknown): unknown => expand(childOf(part, key, each), env, findings, true)
  if (Array.isArray(value)) return value.map((each, index) => inner(index, each))
  if (Predicate.isObject(value))
    return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, inner(key, each)]))
  if (typeof value !== "string") return isNested && value !== null ? JSON.stringify(value) : (value ?? undefined)
  return substitute(value.replaceAll("${env:", "${"), env, (message) => findings.report(part.locate([]), message))
}

const isEmpty = (value: unknown): boolean =>
  value === null || (typeof value === "object" && Object.keys(value).length === 0)

/** One server's entry as a connection, or nothing for one that is left out. */
const toConnection = (entry: Part<Fields>, name: string, env: Env, findings: Findings): Fields | undefined => {
  const given = new Map<string, Part>()
  const unused: Array<string> = []
  for (const [key, value] of Object.entries(entry.value)) {
    const option = KEYS.get(key)
    if (isEmpty(value) && option !== "allow") continue
    if (option === undefined) unused.push(key)
    else if (given.has(option)) findings.report(entry.locate([key]), `another key says what ${key} does. Keep one.`)
    else given.set(option, childOf(entry, key, value))
  }
  const leaveOut = (reason: string): undefined => {
    findings.remark(entry.locate([]), `the server ${quote(name)} is left out: ${reason}.`)
  }
  for (const flag of [given.get("disabled"), given.get("enabled")])
    if (flag && typeof flag.value !== "boolean") findings.report(flag.locate([]), "this must be true or false.")
  if (given.get("disabled")?.value === true || given.get("enabled")?.value === false) return leaveOut("it is disabled")
  if (given.get("type")?.value === "sse")
    return leaveOut("HTTP+SSE is not supported. Give its Streamable HTTP address, which often ends in /mcp")
  // Text copied from a web page has these, and a server would only answer that the credential is wrong.
  if (JSON.stringify(entry.value["headers"])?.includes("\u00a0"))
    findings.report(entry.locate(["headers"]), "a header here has a no-break space. Replace it with a plain one.")
  const passOver = (path: Array<string>, advice: string): void =>
    findings.remark(
      entry.locate(path),
      `the server ${quote(name)} is loaded, but its key ${quote(path.join("."))} has no effect.${advice}`,
    )
  for (const key of unused) {
    const slip = didYouMean(key, RESTRICTING_KEYS)
    if (slip) findings.report(entry.locate([key]), `unknown key ${quote(key)}.${slip}`)
    else passOver([key], didYouMean(key, KEYS.keys()))
  }

  const {
    type,
    allow,
    block,
    disabled: _,
    enabled: __,
    ...options
  }: Fields = Object.fromEntries(Array.from(given, ([option, part]) => [option, expand(part, env, findings)]))
  // Some clients take a whole command line. A path may hold a space, but a program's bare name does not.
  if (
    typeof options["command"] === "string" &&
    !options["args"] &&
    /^[\w.-]+ [^"'\\|&;<>$]+$/u.test(options["command"])
  ) {
    const [command, ...args] = options["command"].trim().split(/\s+/u)
    Object.assign(options, { command, args })
  }
  // Other clients sign in when a server asks them to, so these files do not say that it will.
  if (options["url"] && !options["headers"]) options["oauth"] ??= {}
  if (options["oauth"] === false) delete options["oauth"]
  if (Predicate.isObject(options["oauth"])) {
    const { callbackPort, scopes, ...oauth } = options["oauth"]
    if (callbackPort) passOver(["oauth", "callbackPort"], " A sign-in returns to the daemon's own address.")
    options["oauth"] = scopes
      ? { ...oauth, scopes: typeof scopes === "string" ? scopes.trim().split(/\s+/u) : scopes }
      : oauth
  }
  return {
    ...options,
    type:
      type === "local" ? "stdio" : typeof type === "string" ? type.replace(/^streamable[-_]?http$/iu, "http") : type,
    tools: { allow, block },
    _tag: "McpConnection",
  }
}

/** The servers in a `.mcp.json`, as connections. Nothing is started or reached. */
export const readMcpConfig = (file: string, { dir, findings }: Loader, variables: Env): Members => {
  const connections: Members = new Map()
  const whole = readJson(file, findings)
  if (!whole) return connections
  const top = Predicate.isObject(whole.value) ? whole.value : {}
  const [key, rival] = ["mcpServers", "servers"].filter((each) => each in top)
  if (rival) findings.report(whole.locate([rival]), `mcpServers is set too. Keep one of them.`)
  const servers = key === undefined ? whole : childOf(whole, key, top[key])
  const shape = 'Write { "mcpServers": { "<name>": { "command": "..." } } }, or a "url" in place of the command.'
  if (!Predicate.isObject(servers.value)) {
    findings.report(servers.locate([]), `the servers must be an object, by name. ${shape}`)
    return connections
  }
  const env = { workspaceFolder: dir, CLAUDE_PROJECT_DIR: dir, userHome: homedir(), ...variables }
  for (const [written, value] of Object.entries(servers.value)) {
    const { locate } = childOf(servers, written, value)
    if (!Predicate.isObject(value)) {
      findings.report(locate([]), `${quote(written)} is not a server. ${shape}`)
      continue
    }
    const connection = toConnection({ value, locate }, written, env, findings)
    if (!connection) continue
    const name = written
      .slice(-MAX_NAME_CHARACTERS)
      .replaceAll(/[^\w-]+|_{2,}/gu, "-")
      .replaceAll(/^_|_$/gu, "")
    if (name !== written) findings.remark(locate([]), `the server ${quote(written)} is loaded as ${quote(name)}.`)
    admit(connections, name, { value: connection, locate }, findings)
  }
  return connections
}
