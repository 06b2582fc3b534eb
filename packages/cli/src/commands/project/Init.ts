import { EvaError, invalid, quote } from "@evabus/core"
import { spawnSync } from "node:child_process"
import { cpSync, existsSync, mkdirSync, mkdtempSync, statSync, writeFileSync } from "node:fs"
import { rm } from "node:fs/promises"
import { tmpdir } from "node:os"
import { basename, dirname, join, relative, resolve } from "node:path"
import type { Shared } from "../../Input.ts"
import { remark, show } from "../../Output.ts"
import { packageRoot, STARTER_AGENT, starterFiles } from "../../Starter.ts"

import manifest from "../../../../../package.json" with { type: "json" }

interface Input extends Shared {
  readonly folder: string | undefined
  readonly agents: string | undefined
  readonly from: string | undefined
  readonly install: boolean
}

/** Inside the project, so that it installs on any machine that it is copied to. */
const VENDORED = `vendor/evabus-${manifest.version}.tgz`
/** The starter's actor, and folders that the loader passes over. */
const TAKEN_NAMES = ["tasks", "lib", "node_modules"]

const parseAgents = (text: string): Array<string> =>
  [...new Set(text.split(",").map((name) => name.trim()))].map((name) => {
    if (!/^[a-z][\w-]{0,63}$/iu.test(name))
      throw invalid(`The agent's name ${quote(name)} must be a letter and up to 63 letters, digits, "_" or "-".`)
    if (TAKEN_NAMES.includes(name)) throw invalid(`The name ${quote(name)} is taken. Choose another for the agent.`)
    return name
  })

const isUrl = (source: string): boolean => /^(?:[a-z][a-z+]+:|git@)/u.test(source) && !source.startsWith("file:")

const findTarball = (source: string): string => {
  const path = resolve(source.replace(/^file:/u, ""))
  if (statSync(path, { throwIfNoEntry: false })?.isFile()) return path
  throw invalid(`--from must be a tarball from "npm pack", or a git URL with "git+". There is no file ${quote(path)}.`)
}

const npm = (cwd: string, args: ReadonlyArray<string>, advice: string): void => {
  // Standard output is for the result alone. On Windows, npm is a batch file.
  const { status, error } = spawnSync("npm", args, {
    cwd,
    stdio: ["ignore", 2, 2],
    shell: process.platform === "win32",
  })
  if (status === 0) return
  throw new EvaError({
    kind: "unavailable",
    message: `npm ${args[0]} failed${error ? ` (${error.message})` : ""}. ${advice}`,
  })
}

/** Packs the running copy in `stage`. It is built already, and npm would run the build script of the original. */
const packSelf = (stage: string): string => {
  const root = packageRoot()
  if (!existsSync(join(root, manifest.bin.eva))) throw invalid(`Run "npm run build" in ${root} first, or give --from.`)
  const included = manifest.files.filter((name) => !name.startsWith("!"))
  for (const name of [...included, "LICENSE"]) cpSync(join(root, name), join(stage, name), { recursive: true })
  writeFileSync(join(stage, "package.json"), JSON.stringify({ ...manifest, scripts: {}, workspaces: undefined }))
  npm(stage, ["pack", "--silent"], "Nothing was written.")
  return join(stage, basename(VENDORED))
}

export const run = async ({ dir: base, json, folder = ".", from, install, ...input }: Input): Promise<void> => {
  const dir = resolve(base, folder)
  const agents = parseAgents(input.agents ?? STARTER_AGENT)
  const url = from !== undefined && isUrl(from) ? from : undefined
  const name =
    basename(dir)
      .toLowerCase()
      .replaceAll(/[^a-z\d]+/gu, "-")
      .replaceAll(/^-|-$/gu, "") || "app"
  const files = starterFiles({ name, agents, source: url ?? `file:${VENDORED}` })

  if (statSync(dir, { throwIfNoEntry: false })?.isFile()) throw invalid(`${dir} is a file. Name a folder.`)
  const clashes = [...files.keys(), VENDORED].filter((path) => existsSync(join(dir, path)))
  if (clashes.length > 0) {
    const message = `${dir} already has ${clashes.join(", ")}. Nothing was written. Name a new folder.`
    throw new EvaError({ kind: "conflict", message })
  }

  if (url === undefined) {
    const stage = mkdtempSync(join(tmpdir(), "eva-init-"))
    try {
      cpSync(from === undefined ? packSelf(stage) : findTarball(from), join(dir, VENDORED))
    } finally {
      await rm(stage, { recursive: true })
    }
  }
  for (const [path, text] of files) {
    mkdirSync(dirname(join(dir, path)), { recursive: true })
    writeFileSync(join(dir, path), text, { flag: "wx" })
  }
  if (install) {
    remark("Installing its packages.")
    npm(dir, ["install", "--no-audit", "--no-fund"], `The files are written: run "npm install" in ${dir} to finish.`)
  }

  const path = relative(".", dir)
  await show(json, { dir, agents, files: [...files.keys()], installed: install }, () => [
    `Made a project in ${dir}. Next:`,
    "",
    ...(path === "" ? [] : [`  cd ${/^[\w./-]+$/u.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`}`]),
    ...(install ? [] : ["  npm install"]),
    "  npm run dev",
    "",
    `Then, in a second terminal there: npx eva chat ${agents[0]}`,
  ])
}
