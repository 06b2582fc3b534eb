import { expectObject, invalid, parseFields, quote } from "@evabus/core"
import { expectList } from "./Checks.ts"
import { allow, type Verdict } from "./Decision.ts"

/** A host is written `example.com` or `*.example.com`, with an optional `:port`. */
export interface NetworkRules {
  /** Reached without asking. `*` is every public host. */
  readonly allow?: ReadonlyArray<string> | undefined
  /** Reached without asking, even at a private address. */
  readonly allowPrivate?: ReadonlyArray<string> | undefined
  /** For `web_fetch` and a host on neither list. Defaults to `ask`. A command never reaches one. */
  readonly unlisted?: "ask" | "deny" | undefined
  /** Headers by host, added outside the sandbox. */
  readonly credentials?: Readonly<Record<string, Readonly<Record<string, string>>>> | undefined
}

const HOST = /^(\*\.)?([\p{L}\p{M}\p{N}_.-]+|\[[\da-f:.]+\])(?::(\d{1,5}))?$/iu
const HOST_HINT = `a host, such as "example.com", "*.example.com" or "localhost:8080"`

const hostOf = (url: URL): string => url.hostname.replace(/\.$/u, "")

const covers = (pattern: string, url: URL): boolean => {
  if (pattern === "*") return true
  const [, wildcard, name, port] = HOST.exec(pattern) ?? []
  // Through URL, so that case and other scripts are spelt as a request spells them.
  const host = hostOf(new URL(`http://${name}`))
  if (port !== undefined && port !== (url.port || (url.protocol === "https:" ? "443" : "80"))) return false
  return wildcard ? hostOf(url).endsWith(`.${host}`) : hostOf(url) === host
}

const listed = (patterns: ReadonlyArray<string> | undefined, url: URL): boolean =>
  patterns?.some((pattern) => covers(pattern, url)) ?? false

const expectHosts = (what: string, hosts: ReadonlyArray<string> | undefined): void => {
  expectList(what, hosts, HOST, HOST_HINT)
  const unfit = hosts?.find((host) => !URL.canParse(`http://${host.replace("*.", "")}`))
  if (unfit !== undefined) throw invalid(`${what} has ${quote(unfit)}. Write ${HOST_HINT}.`)
}

const checkCredentials = (credentials: NetworkRules["credentials"] = {}): void => {
  expectObject("network.credentials", credentials)
  expectHosts("network.credentials", Object.keys(credentials))
  for (const [host, headers] of Object.entries(credentials)) {
    expectObject(`network.credentials for ${host}`, headers)
    for (const [name, value] of Object.entries(headers)) {
      if (!/^[\w-]+$/u.test(name) || typeof value !== "string" || !/^[ -~]+$/u.test(value))
        throw invalid(`network.credentials for ${host}: the header ${quote(name)} must be one line of ASCII text.`)
    }
  }
}

export const checkNetworkRules = (rules: NetworkRules): void => {
  parseFields("network", rules, {
    allow: (hosts) => expectHosts("network.allow", Array.isArray(hosts) ? hosts.filter((host) => host !== "*") : hosts),
    allowPrivate: (hosts) => expectHosts("network.allowPrivate", hosts),
    unlisted(decision = "ask") {
      if (decision !== "ask" && decision !== "deny") throw invalid(`network.unlisted must be "ask" or "deny".`)
    },
    credentials: checkCredentials,
  })
}

const deny = (reason: string): Verdict => ({ decision: "deny", reason })

/** Whether `address` may be dialled for `url`. Only the public internet may, unless the host is excepted. */
export const judgeAddress = async (rules: NetworkRules, url: URL, address: string): Promise<Verdict> => {
  if (listed(rules.allowPrivate, url)) return allow
  const { default: ip } = await import("ipaddr.js")
  const parsed = ip.isValid(address) ? ip.process(address) : undefined
  // Outside this block lie forms that carry an IPv4 address, and that the library does not all name.
  const isGlobal = parsed?.kind() === "ipv4" || parsed?.match(ip.parseCIDR("2000::/3"))
  return isGlobal && parsed?.range() === "unicast"
    ? allow
    : deny(`${url.host} is at a private address, and is not in network.allowPrivate.`)
}

/** Decided from the URL alone: looking a name up would already tell its owner something. */
export const judgeUrl = async (rules: NetworkRules, url: URL): Promise<Verdict> => {
  if (url.protocol !== "http:" && url.protocol !== "https:") return deny("Only http and https URLs can be fetched.")
  if (url.username !== "" || url.password !== "") return deny("A URL may not hold a user name or a password.")
  if (listed(rules.allowPrivate, url)) return allow
  const host = hostOf(url)
  const literal = /(?:^|\.)localhost$/u.test(host)
    ? "127.0.0.1"
    : /^(?:\[(.+)\]|([\d.]+))$/u.exec(host)?.findLast(Boolean)
  const verdict = literal === undefined ? allow : await judgeAddress(rules, url, literal)
  if (verdict.decision === "deny" || listed(rules.allow, url)) return verdict
  return { decision: rules.unlisted ?? "ask", reason: `${url.host} is not in network.allow.` }
}

/** The headers to add for `url`, by lower-case name. None travels in the clear over the public internet. */
export const credentialsFor = (rules: NetworkRules, url: URL): Record<string, string> =>
  Object.fromEntries(
    Object.entries(url.protocol === "https:" || listed(rules.allowPrivate, url) ? (rules.credentials ?? {}) : {})
      .filter(([pattern]) => covers(pattern, url))
      .flatMap(([, headers]) => Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value])),
  )
