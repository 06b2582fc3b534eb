import { createRuntime, defineActor } from "@evabus/runtime"
import { execFileSync, spawn } from "node:child_process"
import { once } from "node:events"
import { chmodSync, mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest"
import { freePort } from "../../runtime/test/ports.ts"
import { type Postgres, startPostgres } from "./Server.ts"

const folder = mkdtempSync(join(tmpdir(), "eva-connecting-"))
const file = (name: string): string => join(folder, name)
const sum = defineActor({ on: "/in", state: 0, handle: ({ payload }, ctx) => void (ctx.state += Number(payload)) })
const shared = { data: file("data"), logLevel: "none", actors: { sum } } as const
const isRoot = process.getuid?.() === 0
let server: Postgres

const certify = (name: string, ...more: Array<string>): void => {
  const fixed = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1".split(" ")
  const files = ["-keyout", file(`${name}.key`), "-out", file(`${name}.crt`)]
  execFileSync("openssl", [...fixed, ...files, "-subj", `/CN=${name}`, ...more], { stdio: "pipe" })
}

beforeAll(async () => {
  chmodSync(folder, 0o777)
  const signed = ["-CA", file("ca.crt"), "-CAkey", file("ca.key"), "-addext", "basicConstraints=CA:FALSE"]
  certify("ca")
  certify("stranger")
  certify("server", ...signed, "-addext", "subjectAltName=DNS:localhost")
  certify("eva", ...signed)
  if (isRoot) execFileSync("chown", ["postgres", file("server.key")])
  const rules = [
    "local all all trust",
    "hostssl certified all 127.0.0.1/32 cert",
    "hostnossl plain all 127.0.0.1/32 trust",
    "hostssl plain all 127.0.0.1/32 reject",
    "hostssl all all 127.0.0.1/32 trust",
  ]
  writeFileSync(file("hba"), rules.join("\n"))
  server = await startPostgres(tmpdir(), {
    ssl: "on",
    ssl_cert_file: file("server.crt"),
    ssl_key_file: file("server.key"),
    ssl_ca_file: file("ca.crt"),
    hba_file: file("hba"),
    unix_socket_directories: folder,
  })
})

afterAll(async () => {
  await server[Symbol.asyncDispose]()
  rmSync(folder, { recursive: true })
})

/** Adds 1 to the store's sum, and gives the new sum. */
const add = async (database: string): Promise<unknown> => {
  await using eva = await createRuntime({ ...shared, database })
  await eva.invoke({ target: { agent: "sum" }, key: "k", input: 1 })
  return await eva.state("sum", "k")
}

const named = (url: string): string => url.replace("127.0.0.1", "localhost")

test("each sslmode reaches a server that takes only TLS and has a private CA, or is refused, as with psql", async () => {
  const url = await server.database()
  const [ours, theirs] = [`sslrootcert=${file("ca.crt")}`, `sslrootcert=${file("stranger.crt")}`]
  const accepted = [
    url,
    ...["allow", "prefer", "require", `require&${ours}`, `verify-ca&${ours}`].map((mode) => `${url}?sslmode=${mode}`),
    `${named(url)}?sslmode=verify-full&${ours}`,
  ]
  for (const [index, each] of accepted.entries()) {
    expect(await server.query(each, "SELECT 1"), each).toBe("1")
    expect(await add(each), each).toBe(index + 1)
  }
  const refused = {
    disable: /no encryption/u,
    [`require&${theirs}`]: /certificate/u,
    [`verify-ca&${theirs}`]: /certificate/u,
    "verify-ca": /certificate/u,
    "verify-full": /certificate/u,
    [`verify-full&${ours}`]: /does not match/u,
    "require&channel_binding=require": /certificate/u,
    "verify-full&sslrootcert=/no/such/file": /sslrootcert cannot be read/u,
    "require&sslrootcret=x": /cannot have "sslrootcret"/u,
    required: /sslmode must be one of/u,
  }
  for (const [mode, reason] of Object.entries(refused)) {
    await expect(server.query(`${url}?sslmode=${mode}`, "SELECT 1"), mode).rejects.toThrow("psql")
    await expect(add(`${url}?sslmode=${mode}`), mode).rejects.toThrow(reason)
  }
})

test("a client's certificate signs in, and only prefer falls back to a database that takes no TLS", async () => {
  const url = await server.database()
  const create = async (name: string): Promise<string> => {
    await server.query(url, `CREATE DATABASE ${name}`)
    return url.replace(/\w+$/u, name)
  }
  const [certified, plain] = [await create("certified"), await create("plain")]
  await expect(add(`${certified}?sslmode=require`)).rejects.toThrow(/client certificate/u)
  expect(await add(`${certified}?sslcert=${file("eva.crt")}&sslkey=${file("eva.key")}`)).toBe(1)
  await expect(add(`${plain}?sslmode=require`)).rejects.toThrow(/rejects connection/u)
  expect(await add(plain)).toBe(1)
})

test("a socket's folder is taken in each of psql's spellings", async () => {
  const name = new URL(await server.database()).pathname
  expect(await add(`postgres://eva@${name}?host=${folder}&port=${server.port}`)).toBe(1)
  expect(await add(`postgresql://${name}?host=${folder}&port=${server.port}&user=eva&sslmode=require`)).toBe(2)
  expect(await add(`postgres://eva@${encodeURIComponent(folder)}:${server.port}${name}`)).toBe(3)
})

/** Starts PgBouncer with its default settings, and gives the URL of a database through it. */
const pooled = async (url: string, mode: string): Promise<string> => {
  const port = await freePort()
  writeFileSync(file("users"), '"eva" ""\n')
  const settings = `[databases]\n* = host=${folder} port=${server.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = ${port}
unix_socket_dir =\nauth_type = trust\nauth_file = ${file("users")}\npool_mode = ${mode}\ndefault_pool_size = 40\n`
  writeFileSync(file("pgbouncer.ini"), settings)
  const pooler = spawn("/usr/sbin/pgbouncer", [...(isRoot ? ["-u", "postgres"] : []), file("pgbouncer.ini")], {
    stdio: "ignore",
  })
  const ended = once(pooler, "exit")
  onTestFinished(async () => {
    pooler.kill("SIGKILL")
    await ended
  })
  const through = url.replace(`:${server.port}`, `:${port}`)
  await expect.poll(() => server.query(through, "SELECT 1")).toBe("1")
  return through
}

test("PgBouncer in session mode leads to the same store as a direct connection, for one process and for a cluster", async () => {
  const direct = await server.database()
  const database = await pooled(direct, "session")
  expect([await add(database), await add(direct), await add(database)]).toEqual([1, 2, 3])
  await using a = await createRuntime({ ...shared, database, cluster: "a:1" })
  await using b = await createRuntime({ ...shared, database, cluster: "b:1" })
  await expect(add(database)).rejects.toMatchObject({ kind: "conflict" })
  const shares = async (): Promise<unknown> => (await a.status()).nodes!.map(({ partitions }) => partitions.length)
  await expect.poll(shares).toEqual([8, 8])
  await a.publish({ topic: "/in", key: "k", payload: 1 })
  await expect.poll(() => b.state("sum", "k")).toBe(4)
  expect(await server.query(direct, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'")).toBe("0")
})

test("PgBouncer in transaction mode is refused before any table is made", async () => {
  const direct = await server.database()
  await expect(add(await pooled(direct, "transaction"))).rejects.toThrow(/transaction mode/u)
  expect(await server.query(direct, "SELECT count(*) FROM pg_tables WHERE schemaname IN ('public', 'eva')")).toBe("0")
})

test("a store in the schema public is named, and no empty one starts beside it", async () => {
  const url = await server.database()
  await add(url)
  await server.query(url, "DROP SCHEMA public; ALTER SCHEMA eva RENAME TO public")
  await expect(add(url)).rejects.toThrow(/store in the schema public/u)
  await server.query(url, "ALTER SCHEMA public RENAME TO eva")
  expect(await add(url)).toBe(2)
})
