import { EvaError, type Json, MIN_SECRET_CHARACTERS, type Redact, spellingsOf, storedError } from "@evabus/core"
import { literally } from "./Names.ts"

const MAX_REMEMBERED_TOKENS = 64

const SECRET_NAME = /auth|cookie|credential|dsn|key|pass|secret|sig|token|ur[il]/iu

const patternOf = (values: Iterable<string>): RegExp => {
  const long = [...values].filter(({ length }) => length >= MIN_SECRET_CHARACTERS)
  const longestFirst = long.flatMap(spellingsOf).toSorted((a, b) => b.length - a.length)
  return new RegExp(longestFirst.map(literally).join("|") || "(?!)", "gu")
}

const withoutScheme = (value: string): string => value.replace(/^(?:Basic|Bearer|token) +/iu, "")

/** Keeps a connection's address and credentials out of what its server says, which may well repeat them. */
export class Redactor {
  readonly #secrets: Array<string>
  readonly #redact: Redact
  /** Hidden only in errors: in a result, a folder or a version is what the model asked for. */
  readonly #details: Array<string> = []
  readonly #tokens = new Set<string>()
  #patterns: { readonly result: RegExp; readonly error: RegExp } | undefined

  /** `redact` hides the runtime's other secrets in errors. */
  constructor(
    urls: ReadonlyArray<string>,
    settings: Readonly<Record<string, string>>,
    secrets: ReadonlyArray<string>,
    redact: Redact,
  ) {
    this.#secrets = [...secrets]
    this.#redact = redact
    const named = Object.entries(settings)
    for (const url of urls.map((text) => new URL(text))) {
      this.#secrets.push((url.origin + url.pathname).replace(/\/$/u, ""))
      this.#details.push(url.origin, url.host, url.hostname, url.pathname)
      named.push(...url.searchParams)
    }
    for (const [name, value] of named)
      (SECRET_NAME.test(name) ? this.#secrets : this.#details).push(withoutScheme(value))
  }

  hide(token: string): void {
    if (this.#tokens.has(token)) return
    const [oldest] = this.#tokens.add(token)
    if (this.#tokens.size > MAX_REMEMBERED_TOKENS) this.#tokens.delete(oldest!)
    this.#patterns = undefined
  }

  text(text: string, within: "result" | "error" = "result"): string {
    this.#patterns ??= {
      result: patternOf([...this.#secrets, ...this.#tokens]),
      error: patternOf([...this.#secrets, ...this.#tokens, ...this.#details]),
    }
    return text.replaceAll(this.#patterns[within], "[hidden]")
  }

  json(value: Json): Json {
    if (typeof value === "string") return this.text(value)
    if (typeof value !== "object" || value === null) return value
    if (Array.isArray(value)) return value.map((each) => this.json(each))
    return Object.fromEntries(Object.entries(value).map(([key, each]) => [this.text(key), this.json(each)]))
  }

  error(thrown: unknown): EvaError {
    const { kind, message, context, cause } = storedError(thrown, (text) => this.#redact(this.text(text, "error")))
    return new EvaError({ kind, message, cause, ...(context && { context }) })
  }
}
