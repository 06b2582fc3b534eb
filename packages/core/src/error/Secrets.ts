/** A shorter value is as likely to be an ordinary word. */
export const MIN_SECRET_CHARACTERS = 8
/** These bound the search of one object, such as a client in `services` that holds a large cache. */
const MAX_SEARCHED_VALUES = 50_000
const MAX_SEARCHED_MEMBERS = 2000
const MAX_SEARCHED_DEPTH = 8

const SECRET_NAME =
  /key|token|secret|passw|passphrase|credential|authorization|cookie|webhook.?url|(?:^|[_-])(?:pass|auth|pat|pem|sig|signature|dsn)$/iu
const HARMLESS_NAME =
  /(?:primary|foreign|partition|sort|cache|routing|idempotency|public).?key|key(?:board|word|space|.?prefix)|tokenizer|(?:token|authorization).?url$/iu
/** Each member of such an object is a secret, whatever its name, unless the name says that it is not. */
const SECRETS_NAME = /(?:api.?keys|tokens|secrets|passwords|credentials)$/iu
const PLAIN_MEMBER_NAME = /^(?:user(?:name)?|name|email|host|region|type|scope)$/iu

const isSecretName = (name: string): boolean => SECRET_NAME.test(name) && !HARMLESS_NAME.test(name)

const decoded = (text: string): string => new URLSearchParams(`a=${text.replaceAll("+", "%2B")}`).get("a") ?? text

/** The secrets in one setting: the whole of it, or what it holds as a URL, a header or an argument of a command. */
const secretsOfText = (text: string, isSecret: boolean): Array<string> => {
  const url = text.includes("://") ? URL.parse(text) : null
  const inUrl = url
    ? [decoded(url.password), ...[...url.searchParams].flatMap(([name, value]) => (isSecretName(name) ? [value] : []))]
    : []
  if (isSecret) {
    const cookies = text.split(";").flatMap((pair) => /^ ?[\w.-]+=(.+)/u.exec(pair)?.[1] ?? [])
    return [text.trim(), text.trim().replace(/^\w+ (?=\S+$)/u, ""), ...cookies, ...inUrl]
  }
  const [, name = "", value = ""] = /^([\w-]+)(?:=|: )(.+)$/u.exec(text) ?? []
  return isSecretName(name) ? secretsOfText(value, true) : inUrl
}

/** An object's members by name, without running a getter. An item of a list is named by the flag before it. */
const membersOf = (value: object): Array<readonly [name: string, member: unknown]> => {
  try {
    if (ArrayBuffer.isView(value)) return []
    if (value instanceof Headers) return [...value]
    if (value instanceof Map)
      return Array.from(value.entries().take(MAX_SEARCHED_MEMBERS), ([name, member]) => [String(name), member])
    if (value instanceof URL) return [["", value.href]]
    if (Array.isArray(value)) {
      return value.slice(0, MAX_SEARCHED_MEMBERS).map((member: unknown, index) => {
        const before: unknown = value[index - 1]
        return [typeof before === "string" && /^--?[\w-]+$/u.test(before) ? before : "", member]
      })
    }
    return Object.keys(value)
      .slice(0, MAX_SEARCHED_MEMBERS)
      .map((name) => [name, Object.getOwnPropertyDescriptor(value, name)?.value])
  } catch {
    // A Proxy may refuse to be read.
    return []
  }
}

/** The values in `settings` that have a secret's name, nearest first. It takes any object, and never throws. */
export const secretsIn = (settings: unknown): Array<string> => {
  const found: Array<string> = []
  const seen = new Set<unknown>()
  const queue = [{ value: settings, isSecret: false, holdsSecrets: false, depth: 0 }]
  for (const { value, isSecret, holdsSecrets, depth } of queue) {
    if (typeof value === "string") found.push(...secretsOfText(value, isSecret))
    if (typeof value !== "object" || value === null || seen.has(value)) continue
    if (depth === MAX_SEARCHED_DEPTH || queue.length > MAX_SEARCHED_VALUES) continue
    seen.add(value)
    for (const [name, member] of membersOf(value)) {
      queue.push({
        value: member,
        isSecret: isSecretName(name) || (holdsSecrets && !PLAIN_MEMBER_NAME.test(name)),
        holdsSecrets: holdsSecrets || SECRETS_NAME.test(name),
        depth: depth + 1,
      })
    }
  }
  return found.filter(({ length }) => length >= MIN_SECRET_CHARACTERS)
}

/** A secret as it is, and as it appears in JSON, in a URL, in a form and in base64. */
export const spellingsOf = (secret: string): Array<string> => {
  const inUrl = [encodeURIComponent(secret.toWellFormed()), new URLSearchParams({ a: secret }).toString().slice(2)]
  const bytes = Array.from(new TextEncoder().encode(secret), (byte) => String.fromCodePoint(byte))
  return [
    ...new Set([
      secret,
      JSON.stringify(secret).slice(1, -1),
      ...inUrl.flatMap((text) => [text, text.replaceAll(/%\w\w/gu, (escape) => escape.toLowerCase())]),
      btoa(bytes.join("")),
    ]),
  ]
}
