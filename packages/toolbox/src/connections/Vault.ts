import { decodeJson, type EvaError, invalid, tenantOfInstance } from "@evabus/core"
import { type Change, inCommit, type Log, migrate, type Migrations, table, type Write } from "@evabus/eventbus"
import type { Executor } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import { createCipheriv, createDecipheriv, hash, randomBytes } from "node:crypto"
import * as Fs from "node:fs"
import { join } from "node:path"

export const migrations: Migrations = {
  1: [
    "CREATE TABLE connection_secrets (id TEXT PRIMARY KEY, shelf TEXT NOT NULL, sealed TEXT NOT NULL)",
    "CREATE INDEX connection_secrets_by_shelf ON connection_secrets (shelf)",
  ],
  3: ["ALTER TABLE connection_secrets ADD COLUMN tenant TEXT"],
}

/** The column `shelf` holds the hash of a value's group. */
const secrets = table<[id: string], [shelf: string, sealed: string, tenant: string | null]>(
  "connection_secrets",
  ["id"],
  ["shelf", "sealed", "tenant"],
)

/** The write that deletes a tenant's credentials and sign-in links. */
export const forgetCredentials = ({ database }: Log, tenant: string): Effect.Effect<Write, EvaError> =>
  Effect.as(
    migrate(database, "connections", migrations),
    inCommit(
      Effect.asVoid(Effect.suspend(() => database.rows("DELETE FROM connection_secrets WHERE tenant = ?", [tenant]))),
    ),
  )

const KEY_FILE = "secret.key"
const KEY_BYTES = 32
const MIN_KEY_CHARACTERS = 32
const NONCE_BYTES = 12
const TAG_BYTES = 16

export const checkSecretKey = ({ EVA_SECRET_KEY: key }: NodeJS.ProcessEnv): void => {
  if (key && key.length < MIN_KEY_CHARACTERS)
    throw invalid(`EVA_SECRET_KEY must be at least ${MIN_KEY_CHARACTERS} random characters.`)
}

const keyIn = (data: string): string => {
  const file = join(data, KEY_FILE)
  if (!Fs.existsSync(file)) {
    Fs.mkdirSync(data, { recursive: true, mode: 0o700 })
    Fs.writeFileSync(`${file}.new`, randomBytes(KEY_BYTES).toString("base64url"), { mode: 0o600, flush: true })
    Fs.renameSync(`${file}.new`, file)
  }
  return Fs.readFileSync(file, "utf8").trim()
}

const digest = (name: string): string => hash("sha256", name, "base64url")

/** JSON that is kept outside the log, under AES-256-GCM. Names are stored hashed, so a name may itself be a secret. */
export class Vault {
  readonly #log: Log
  readonly #run: Executor["Service"]["run"]
  readonly #key: Buffer

  constructor(log: Log, run: Executor["Service"]["run"], data: string, env: NodeJS.ProcessEnv) {
    if (log.peers.self && !env["EVA_SECRET_KEY"])
      throw invalid(
        `In a cluster, OAuth needs the same EVA_SECRET_KEY on every node. If there is a ${KEY_FILE} in ${data}, use its text.`,
      )
    this.#log = log
    this.#run = run
    this.#key = hash("sha256", env["EVA_SECRET_KEY"] || keyIn(data), "buffer")
  }

  /** A value that cannot be decrypted, or that does not fit `schema`, counts as absent. */
  async get<A>(schema: Schema.Schema<A>, name: string): Promise<A | undefined> {
    return (await this.#select(schema, "id", name))[0]
  }

  /** Every value that was put in `group`. */
  list<A>(schema: Schema.Schema<A>, group: string): Promise<Array<A>> {
    return this.#select(schema, "shelf", group)
  }

  /** The value is deleted with `tenant`. An account's name is an `instanceKey`, and so gives its own. */
  put(name: string, value: object, group = name, tenant = tenantOfInstance(name)): Write {
    const id = digest(name)
    const nonce = randomBytes(NONCE_BYTES)
    // The ID is authenticated with the value, so one user's row cannot be passed off as another's.
    const cipher = createCipheriv("aes-256-gcm", this.#key, nonce).setAAD(Buffer.from(id))
    const body = Buffer.concat([cipher.update(JSON.stringify(value)), cipher.final()])
    return secrets.put(
      [id],
      [digest(group), Buffer.concat([nonce, cipher.getAuthTag(), body]).toString("base64"), tenant ?? null],
    )
  }

  remove(name: string): Write {
    return secrets.remove([digest(name)])
  }

  async commit(change: Change): Promise<void> {
    await this.#log.submit(change)
  }

  async #select<A>(schema: Schema.Schema<A>, column: "id" | "shelf", name: string): Promise<Array<A>> {
    const sql = `SELECT id, sealed FROM connection_secrets WHERE ${column} = ?`
    const rows = await this.#run(this.#log.database.rows<[string, string]>(sql, [digest(name)]))
    return rows.flatMap(([id, sealed]) => {
      const bytes = Buffer.from(sealed, "base64")
      try {
        const decipher = createDecipheriv("aes-256-gcm", this.#key, bytes.subarray(0, NONCE_BYTES))
        decipher.setAAD(Buffer.from(id)).setAuthTag(bytes.subarray(NONCE_BYTES, NONCE_BYTES + TAG_BYTES))
        const body = bytes.subarray(NONCE_BYTES + TAG_BYTES)
        const value: unknown = decodeJson(Buffer.concat([decipher.update(body), decipher.final()]).toString())
        return Schema.is(schema)(value) ? [value] : []
      } catch {
        // The row was encrypted with another key. Signing in again replaces the row.
        return []
      }
    })
  }
}
