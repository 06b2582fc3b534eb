import { hash, randomBytes, scrypt, timingSafeEqual } from "node:crypto"
import type { DatabaseSync } from "node:sqlite"
import { promisify } from "node:util"
import { parse } from "hono/utils/cookie"

export const COOKIE = "sign_in"
export const SIGN_IN_SECONDS = 30 * 24 * 3600

const derive = (password: string, salt: Uint8Array): Promise<Buffer> =>
  promisify<string, Uint8Array, number, Buffer>(scrypt)(password, salt, 32)

/** A cookie is stored only as its hash. */
const signInOf = (request: Request): string =>
  hash("sha256", parse(request.headers.get("cookie") ?? "", COOKIE)[COOKIE] ?? "")

/** An ordinary sign-in, which knows nothing of evabus. */
export class Accounts {
  readonly #database: DatabaseSync

  constructor(database: DatabaseSync) {
    this.#database = database
  }

  /** The value for the cookie, or undefined if the password is wrong. A name's first sign-in makes its account. */
  async signIn(name: string, password: string): Promise<string | undefined> {
    const salt = randomBytes(16)
    this.#database.prepare("INSERT OR IGNORE INTO users VALUES (?, ?, ?)").run(name, salt, await derive(password, salt))
    // Both columns are blobs.
    const user = this.#database.prepare("SELECT salt, hash FROM users WHERE name = ?").get(name) as Record<
      "salt" | "hash",
      Uint8Array
    >
    if (!timingSafeEqual(await derive(password, user.salt), user.hash)) return undefined
    const secret = randomBytes(32).toString("base64url")
    this.#database
      .prepare("INSERT INTO sign_ins VALUES (?, ?, unixepoch() + ?)")
      .run(hash("sha256", secret), name, SIGN_IN_SECONDS)
    return secret
  }

  signOut(request: Request): void {
    this.#database.prepare("DELETE FROM sign_ins WHERE hash = ?").run(signInOf(request))
  }

  /** The prefix keeps a name such as "operator" from being an ID that evabus reserves. */
  userOf(request: Request): { readonly id: string; readonly name: string } | undefined {
    const row = this.#database
      .prepare("SELECT user FROM sign_ins WHERE hash = ? AND expires > unixepoch()")
      .get(signInOf(request))
    return row && { id: `shop:${String(row["user"])}`, name: String(row["user"]) }
  }
}
