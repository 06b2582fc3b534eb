import { execFile } from "node:child_process"
import { chmodSync, globSync, mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { promisify } from "node:util"
import { freePort } from "../../runtime/test/ports.ts"

export interface Postgres extends AsyncDisposable {
  readonly port: number
  /** Makes an empty database, and gives its URL. */
  database(): Promise<string>
  /** Runs SQL, and gives what psql prints. */
  query(url: string, sql: string): Promise<string>
  /** Kills the server, and starts it again through its crash recovery. */
  restart(): Promise<unknown>
  /** Makes a replica that receives nothing more. Gives the function that kills the server and promotes the replica in its place. */
  replicate(): Promise<() => Promise<void>>
}

/** Runs one of PostgreSQL's programs. Debian keeps them off PATH, and the server refuses to run as root. */
const run = async (program: string, ...args: Array<string>): Promise<string> => {
  const file = globSync(`/usr/lib/postgresql/*/bin/${program}`).at(-1) ?? program
  const [command, ...rest] = process.getuid?.() === 0 ? ["runuser", "-u", "postgres", "--", file] : [file]
  return (await promisify(execFile)(command, [...rest, ...args], { cwd: "/" })).stdout.trim()
}

/**
 * A server of its own on loopback, in a new folder under `parent`. It does not sync unless `settings` say so: a busy disk
 * would hold the nodes' heartbeats up past their lease, and only a crash of the machine can tell the difference.
 */
export const startPostgres = async (parent = tmpdir(), settings: Record<string, string> = {}): Promise<Postgres> => {
  const folder = mkdtempSync(join(parent, "eva-postgres-"))
  chmodSync(folder, 0o777)
  let data = join(folder, "data")
  const port = await freePort()
  const more = Object.entries({ fsync: "off", ...settings })
    .map(([name, value]) => ` -c ${name}=${value}`)
    .join("")
  const options = `-p ${port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_connections=200${more}`
  const control = (...args: Array<string>): Promise<string> =>
    run("pg_ctl", "-D", data, "-l", join(folder, "log"), "-o", options, "-m", "immediate", "-w", "-t", "170", ...args)
  const urlOf = (name: string): string => `postgres://eva@127.0.0.1:${port}/${name}`
  const query = (url: string, sql: string): Promise<string> => run("psql", "-XAtc", sql, url)
  await run("initdb", "-D", data, "-U", "eva", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8", "--no-sync")
  await control("start")
  let databases = 0
  return {
    port,
    query,
    async database() {
      const name = `store${++databases}`
      await query(urlOf("postgres"), `CREATE DATABASE ${name}`)
      return urlOf(name)
    },
    restart: () => control("restart"),
    async replicate() {
      const replica = `${data}-replica`
      await run("pg_basebackup", "-d", urlOf("postgres"), "-D", replica, "--checkpoint=fast", "--no-sync")
      writeFileSync(join(replica, "standby.signal"), "")
      return async () => {
        await control("stop")
        data = replica
        await control("start")
        await control("promote")
      }
    },
    async [Symbol.asyncDispose]() {
      await control("stop")
      rmSync(folder, { recursive: true })
    },
  }
}
