import { type Findings, oneOf, type Problem } from "@evabus/agent-runtime"
import { type DurationInput, ifGiven, invalid, parseCount, parseFields, parseMillis, quote } from "@evabus/core"
import {
  checkCommandRules,
  checkFileRules,
  checkNetworkRules,
  type CommandRules,
  extendRules,
  type FileRules,
  type NetworkRules,
  PRESETS,
} from "@evabus/policy"
import type { SandboxPolicy } from "@evabus/session"
import * as Predicate from "effect/Predicate"
import { existsSync, statSync } from "node:fs"
import { homedir } from "node:os"
import { delimiter, isAbsolute, join, relative, sep } from "node:path"
import type { Backend, Limits } from "./Backend.ts"

const BACKENDS = ["just-bash", "bubblewrap", "docker", "podman", "host"] as const

const isEngine = (backend: unknown): backend is "docker" | "podman" => backend === "docker" || backend === "podman"

export interface SandboxOptions {
  /** Rules to start from. The lists in `commands` add to its lists. */
  readonly preset?: keyof typeof PRESETS | undefined
  /** Defaults to `just-bash`. */
  readonly backend?: (typeof BACKENDS)[number] | Backend | undefined
  /** The image that `docker` or `podman` runs commands in. It needs `sh` and `stat`. */
  readonly image?: string | undefined
  /** The absolute path of a folder that each new workspace starts as a copy of. */
  readonly seed?: string | undefined
  /** Variables for every command. The model can read them. */
  readonly env?: Readonly<Record<string, string>> | undefined
  readonly limits?:
    | {
        /** For one command or search. Defaults to 2 minutes. */
        readonly timeout?: DurationInput | undefined
        /** What is kept of each of a command's streams. Defaults to 1 MiB. */
        readonly outputBytes?: number | undefined
        /** For each process, or for a whole container. Defaults to 2 GiB. */
        readonly memoryBytes?: number | undefined
        /** How many cores' time a container may use. Defaults to 2. */
        readonly cpus?: number | undefined
        /** How many processes and threads a container may hold. Defaults to 512. */
        readonly processes?: number | undefined
      }
    | undefined
  readonly network?: "deny-all" | NetworkRules | undefined
  /** Gives commands in bubblewrap or a container the host's whole network, which `network` cannot filter. */
  readonly hostNetwork?: boolean | undefined
  readonly commands?: CommandRules | undefined
  readonly files?: FileRules | undefined
}

export interface SandboxDefinition extends SandboxOptions {
  readonly _tag: "Sandbox"
}

/** Where an agent's commands run, and what they may touch. Each session gets a workspace of its own. */
export const defineSandbox = (options: SandboxOptions = {}): SandboxDefinition => ({ ...options, _tag: "Sandbox" })

interface ContainerLimits {
  readonly cpus: number
  readonly processes: number
}

/** A definition, checked and with its defaults. */
export interface Settings {
  readonly backend: NonNullable<SandboxOptions["backend"]>
  /** The runtime's data folder. */
  readonly data: string
  readonly seed: string | undefined
  readonly env: Readonly<Record<string, string>>
  readonly limits: Limits
  /** Read only by the two container back ends. */
  readonly container: { readonly engine: string; readonly image: string } & ContainerLimits
  readonly hostNetwork: boolean
  readonly policy: SandboxPolicy
}

const MAX_TIMEOUT_MILLIS = 24 * 60 * 60 * 1000
const MIN_MEMORY_BYTES = 64 * 1024 * 1024
const MIN_CPUS = 0.1
/** The engine itself needs some threads to start a command. */
const MIN_PROCESSES = 16
const DEFAULT_CPUS = 2
const DEFAULT_PROCESSES = 512
const DEFAULT_OUTPUT_BYTES = 1024 * 1024
const DEFAULT_MEMORY_BYTES = 2 * 1024 * 1024 * 1024

export const isWithin = (folder: string, path: string): boolean => relative(folder, path).split(sep)[0] !== ".."

export const findProgram = (name: string): string | undefined =>
  (process.env["PATH"] ?? "")
    .split(delimiter)
    .map((folder) => join(folder, process.platform === "win32" ? `${name}.exe` : name))
    .find((path) => isAbsolute(path) && existsSync(path))

/** Why a back end cannot run commands on this machine, if it cannot. */
const whatIsMissing = (backend: Settings["backend"]): string | undefined => {
  if (typeof backend !== "string" || backend === "just-bash") return undefined
  if (isEngine(backend))
    return findProgram(backend) ? undefined : `The ${backend} sandbox needs the ${backend} command on the PATH.`
  if (!findProgram("bash")) return `The ${backend} sandbox needs bash on the PATH.`
  return backend === "host" || findProgram("bwrap")
    ? undefined
    : "The bubblewrap sandbox needs Linux, and bwrap 0.7 or later on the PATH. On Debian, run: apt install bubblewrap"
}

const checkBackend = (backend: Settings["backend"]): void => {
  if (typeof backend === "string") oneOf("backend", backend, BACKENDS)
  else if (typeof backend?.run !== "function" || typeof backend.isolated !== "boolean")
    throw invalid("A back end of your own must be { isolated, run }.")
  const missing = whatIsMissing(backend)
  if (missing) throw invalid(missing)
}

const checkSeed = (seed: string, data: string): void => {
  if (typeof seed !== "string" || !isAbsolute(seed))
    throw invalid("seed must be an absolute path. Build one from import.meta.dirname.")
  if (!statSync(seed, { throwIfNoEntry: false })?.isDirectory()) throw invalid(`seed ${quote(seed)} is not a folder.`)
  if (isWithin(seed, data)) throw invalid("seed holds the data folder, where workspaces are made. Move one of them.")
}

export const checkEnv = (env: Settings["env"]): void => {
  if (!Predicate.isObject(env)) throw invalid("env must be an object.")
  for (const [name, value] of Object.entries(env)) {
    if (!/^[A-Za-z_]\w*$/u.test(name) || typeof value !== "string" || value.includes("\0"))
      throw invalid(`env has ${quote(name)}, which must be a variable's name with a string for its value.`)
  }
}

const expectContainer = (option: string, backend: SandboxOptions["backend"]): void => {
  if (!isEngine(backend)) throw invalid(`${option} is only for backend: "docker" or "podman".`)
}

const checkImage = (image: string | undefined, backend: SandboxOptions["backend"]): void => {
  if (image !== undefined) expectContainer("image", backend)
  if (isEngine(backend) && !(typeof image === "string" && /^\w[\w./:@-]*$/u.test(image)))
    throw invalid(`backend: "${backend}" needs the name of an image, such as image: "docker.io/library/python:3-slim".`)
}

const parseLimits = (
  limits: SandboxOptions["limits"] = {},
  backend?: SandboxOptions["backend"],
): Limits & ContainerLimits => {
  const { timeout: timeoutMillis, ...parsed } = parseFields("limits", limits, {
    timeout: (timeout) => parseMillis("limits.timeout", timeout ?? "2 minutes"),
    outputBytes: (bytes) => parseCount("limits.outputBytes", bytes ?? DEFAULT_OUTPUT_BYTES),
    memoryBytes: (bytes) => parseCount("limits.memoryBytes", bytes ?? DEFAULT_MEMORY_BYTES),
    cpus: (cpus) => cpus ?? DEFAULT_CPUS,
    processes: (count) => parseCount("limits.processes", count ?? DEFAULT_PROCESSES),
  })
  const { memoryBytes, cpus, processes } = parsed
  if (timeoutMillis === 0 || timeoutMillis > MAX_TIMEOUT_MILLIS)
    throw invalid("limits.timeout must be more than nothing, and at most 24 hours.")
  if (memoryBytes < MIN_MEMORY_BYTES) throw invalid(`limits.memoryBytes must be at least ${MIN_MEMORY_BYTES} (64 MiB).`)
  if (!Number.isFinite(cpus) || cpus < MIN_CPUS) throw invalid(`limits.cpus must be a number, at least ${MIN_CPUS}.`)
  if (processes < MIN_PROCESSES) throw invalid(`limits.processes must be at least ${MIN_PROCESSES}.`)
  for (const name of ["cpus", "processes"] as const)
    if (limits[name] !== undefined) expectContainer(`limits.${name}`, backend)
  return { timeoutMillis, ...parsed }
}

/** Notes each problem under `path`. If there is any, it gives the default settings, which are never used to run. */
export const parseSandbox = (
  definition: unknown,
  data: string,
  findings: Findings,
  path: Problem["path"],
): Settings => {
  const given: SandboxOptions =
    findings.at(...path)(undefined, () => {
      if (!Predicate.isTagged(definition, "Sandbox"))
        throw invalid("This is not a sandbox. Make one with defineSandbox({ backend, limits }).")
      const { _tag, ...rest } = definition
      return rest
    }) ?? {}
  const parsed = findings.parse(path, given, {
    preset: ifGiven((preset) => oneOf("preset", preset, ["read-only", "development"])),
    backend: ifGiven(checkBackend),
    image: (image) => checkImage(image, given.backend),
    seed: ifGiven((seed) => checkSeed(seed, data)),
    env: ifGiven(checkEnv),
    commands: ifGiven(checkCommandRules),
    files: ifGiven(checkFileRules),
    network(network = {}) {
      if (typeof network !== "string") checkNetworkRules(network)
      else if (network !== "deny-all") throw invalid(`network must be "deny-all", or rules such as { allow: [...] }.`)
    },
    hostNetwork(hostNetwork = false) {
      if (!oneOf("hostNetwork", hostNetwork, [true, false])) return
      if (given.backend !== "bubblewrap" && !isEngine(given.backend))
        throw invalid(`hostNetwork is only for backend: "bubblewrap", "docker" or "podman".`)
      if (given.network === "deny-all") throw invalid(`hostNetwork contradicts network: "deny-all".`)
    },
    limits: (limits) => parseLimits(limits, given.backend),
  })
  const options: SandboxOptions = parsed ? given : {}
  const { backend = "just-bash", seed, env = {}, network = {}, hostNetwork = false, files = {} } = options
  const preset = options.preset && PRESETS[options.preset]
  const commands = extendRules(preset?.commands ?? {}, options.commands ?? {})
  const isolated = typeof backend === "string" ? backend !== "host" : backend.isolated
  const { cpus, processes, ...limits } = parsed?.limits ?? parseLimits()
  return {
    backend,
    data,
    seed,
    env,
    hostNetwork,
    limits,
    container: { engine: isEngine(backend) ? backend : "", image: options.image ?? "", cpus, processes },
    policy: {
      isolated,
      readOnly: preset?.readOnly ?? false,
      files,
      commands: isolated ? commands : { ...commands, default: commands.default ?? "ask" },
      network: network === "deny-all" ? { unlisted: "deny" } : network,
    },
  }
}

/**
 * For a folder that is open in an editor. Commands run on the host there, so those that the sandbox allowed need
 * approval.
 */
export const inEditor = ({ policy, env, ...settings }: Settings): Settings => {
  const { allow = [], ask = [], deny, default: unlisted } = policy.commands
  const commands: CommandRules = { deny, ask: [...ask, ...allow], default: unlisted === "deny" ? "deny" : "ask" }
  // Programs would otherwise keep their caches and settings in the user's project.
  return {
    ...settings,
    backend: "host",
    env: { HOME: homedir(), ...env },
    policy: { ...policy, isolated: false, commands },
  }
}
