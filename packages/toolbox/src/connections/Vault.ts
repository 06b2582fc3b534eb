import type { KernelService } from "@evabus/agent-runtime"
import { decodeJson, invalid } from "@evabus/core"
import { type Migrations, table, type Draft, type Write } from "@evabus/eventbus"
import { createCipheriv, createDecipheriv, hash, randomBytes } from "node:crypto"
import * as Fs from "node:fs"
import { join } from "node:path"

export const migrations: Migrations = {
  1: [
    "CREATE TABLE connection_secrets (id TEXT PRIMARY KEY, shelf TEXT NOT NULL, sealed TEXT NOT NULL)",
    "CREATE INDEX connection_secrets_by_shelf ON connection_secrets (shelf)",
  ],
}

const secrets = table<[id: string], [shelf: string, sealed: string]>("connection_secrets", ["id"], ["shelf", "sealed"])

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
  readonly #kernel: KernelService
  readonly #key: Buffer

  constructor(kernel: KernelService, data: string, env: NodeJS.ProcessEnv) {
    if (kernel.host.log.peers.self && !env["EVA_SECRET_KEY"])
      throw invalid(
        `In a cluster, OAuth needs the same EVA_SECRET_KEY on every node. If there is a ${KEY_FILE} in ${data}, use its text.`,
      )
    this.#kernel = kernel
    this.#key = hash("sha256", env["EVA_SECRET_KEY"] || keyIn(data), "buffer")
  }

  async get<A>(name: string): Promise<A | undefined> {
    return (await this.#select<A>("id", name))[0]
  }

  /** All that was put on `shelf`. */
  list<A>(shelf: string): Promise<Array<A>> {
    return this.#select("shelf", shelf)
  }

  put(name: string, value: object, shelf = name): Write {
    const id = digest(name)
    const nonce = randomBytes(NONCE_BYTES)
    // The ID is sealed in, so one user's row cannot be passed off as another's.
    const cipher = createCipheriv("aes-256-gcm", this.#key, nonce).setAAD(Buffer.from(id))
    const body = Buffer.concat([cipher.update(JSON.stringify(value)), cipher.final()])
    return secrets.put([id], [digest(shelf), Buffer.concat([nonce, cipher.getAuthTag(), body]).toString("base64")])
  }

  remove(name: string): Write {
    return secrets.remove([digest(name)])
  }

  async commit({
    events = [],
    writes,
  }: {
    readonly events?: ReadonlyArray<Draft>
    readonly writes: ReadonlyArray<Write>
  }): Promise<void> {
    await this.#kernel.host.log.submit((commit) => {
      commit.publish(events)
      commit.write(writes)
    })
  }

  async #select<A>(column: "id" | "shelf", name: string): Promise<Array<A>> {
    const sql = `SELECT id, sealed FROM connection_secrets WHERE ${column} = ?`
    const rows = await this.#kernel.run(this.#kernel.host.log.database.rows<[string, string]>(sql, [digest(name)]))
    return rows.flatMap(([id, sealed]) => {
      const bytes = Buffer.from(sealed, "base64")
      try {
        const decipher = createDecipheriv("aes-256-gcm", this.#key, bytes.subarray(0, NONCE_BYTES))
        decipher.setAAD(Buffer.from(id)).setAuthTag(bytes.subarray(NONCE_BYTES, NONCE_BYTES + TAG_BYTES))
        const body = bytes.subarray(NONCE_BYTES + TAG_BYTES)
        return [decodeJson<A>(Buffer.concat([decipher.update(body), decipher.final()]).toString())]
      } catch {
        // Another key sealed it. Signing in again replaces it.
        return []
      }
    })
  }
}
