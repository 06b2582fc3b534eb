import { execFileSync, spawnSync } from "node:child_process"
import { existsSync, readFileSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import manifest from "../../package.json" with { type: "json" }
import type { Contender } from "../suites.ts"
import { benchDir, rootDir } from "./Job.ts"

const npm = (cwd: string, ...args: Array<string>): void => {
  console.error(`npm ${args.join(" ")}`)
  const { status } = spawnSync("npm", args, { cwd, stdio: ["ignore", 2, 2] })
  if (status !== 0) throw new Error(`"npm ${args.join(" ")}" failed in ${cwd}.`)
}

/** Installs the peers unless the installed ones came from this very lockfile. */
export const installPeers = (): void => {
  const lockfile = readFileSync(join(benchDir, "package-lock.json"), "utf8")
  const installed = join(benchDir, "node_modules/.installed-lock.json")
  if (existsSync(installed) && readFileSync(installed, "utf8") === lockfile) return
  // Every native module here comes prebuilt inside its package, so no install script is needed.
  npm(benchDir, "ci", "--ignore-scripts")
  writeFileSync(installed, lockfile)
}

export const buildEvabus = (): void => npm(rootDir, "run", "prepare")

/** Compiles `slow-disk.c` into `dir`, and gives the library's path. */
export const buildSlowDisk = (dir: string): string => {
  const library = join(dir, "slow-disk.so")
  execFileSync("cc", ["-shared", "-fPIC", "-o", library, join(import.meta.dirname, "slow-disk.c")])
  return library
}

const programVersion = (program: string): string | undefined => {
  const { error, stdout } = spawnSync(program, ["--version"], { encoding: "utf8" })
  return error ? undefined : /\d+\.\d+\.\d+/u.exec(stdout)?.[0]
}

export const requirePrograms = (contenders: ReadonlyArray<Contender>): void => {
  const [bwrap, cc] = [
    { program: "bwrap", debian: "bubblewrap" },
    { program: "cc", debian: "gcc" },
  ]
  for (const { name, peer, isolated, slowDisk } of contenders) {
    for (const needed of [peer, isolated ? bwrap : undefined, slowDisk ? cc : undefined]) {
      if (!needed?.program || programVersion(needed.program)) continue
      throw new Error(
        `"${name}" needs ${needed.program} on PATH. Install it (Debian: apt install ${needed.debian ?? needed.program}; ` +
          `its servers may land in /usr/sbin), or choose other contenders with --only.`,
      )
    }
  }
}

export const versions = (contenders: ReadonlyArray<Contender>): Record<string, string | undefined> => {
  const found: Record<string, string | undefined> = { node: process.versions.node, evabus: manifest.version }
  for (const { packages, program } of contenders.flatMap(({ peer }) => peer ?? [])) {
    if (program) found[program] = programVersion(program)
    for (const name of packages) {
      found[name] = JSON.parse(readFileSync(join(benchDir, "node_modules", name, "package.json"), "utf8")).version
    }
  }
  return found
}
