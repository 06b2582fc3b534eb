import { mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { parseEnv } from "node:util"
import * as Option from "effect/Option"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"

/** What `eva serve` leaves in `.eva/` for the other commands. */
const Address = Schema.Struct({ url: Schema.String, pid: Schema.Int })

const addressFile = (dir: string): string => join(dir, ".eva", "daemon.json")

export const tokenFile = (dir: string): string => join(dir, ".eva", "token")

const hasCode = (error: unknown, ...codes: ReadonlyArray<unknown>): boolean =>
  Predicate.hasProperty(error, "code") && codes.includes(error.code)

const readIfPresent = (file: string): string | undefined => {
  try {
    return new TextDecoder().decode(readFileSync(file))
  } catch (error) {
    // `.env` is also a common name for a Python environment's folder.
    if (hasCode(error, "ENOENT", "EISDIR")) return undefined
    throw error
  }
}

const isAlive = (pid: number): boolean => {
  try {
    return process.kill(pid, 0)
  } catch (error) {
    return hasCode(error, "EPERM")
  }
}

/** Tells the other commands that this process serves `dir` at `url`. Returns the function that takes it back. */
export const announce = (dir: string, url: string): (() => void) => {
  const file = addressFile(dir)
  mkdirSync(join(dir, ".eva"), { recursive: true, mode: 0o700 })
  writeFileSync(`${file}.${process.pid}`, JSON.stringify({ url, pid: process.pid }), { mode: 0o600 })
  renameSync(`${file}.${process.pid}`, file)
  return () => {
    // Nodes of a cluster may share a folder, and the last to start is the one that it names.
    if (announced(dir)?.pid === process.pid) rmSync(file, { force: true })
  }
}

/** The daemon that last announced itself in `dir`. After kill -9 it is not alive, and its port may be anyone's. */
export const announced = (dir: string): (typeof Address.Type & { readonly alive: boolean }) | undefined =>
  Schema.decodeUnknownOption(Schema.fromJsonString(Address))(readIfPresent(addressFile(dir))).pipe(
    Option.map((address) => ({ ...address, alive: isAlive(address.pid) })),
    Option.getOrUndefined,
  )

export const storedToken = (dir: string): string | undefined => readIfPresent(tokenFile(dir))?.trim()

export const dotEnv = (dir: string): NodeJS.Dict<string> => parseEnv(readIfPresent(join(dir, ".env")) ?? "")

/** A variable from the environment, or else from the project's `.env`. An empty one counts as unset. */
export const setting = (dir: string, name: "EVA_URL" | "EVA_TOKEN" | "EVA_DATABASE_URL"): string | undefined =>
  process.env[name] || dotEnv(dir)[name] || undefined

/** Whether there is a daemon to ask: one that EVA_URL names, or the folder's own. */
export const hasDaemon = (dir: string): boolean =>
  setting(dir, "EVA_URL") !== undefined || announced(dir)?.alive === true
