import type { DurationInput } from "@evabus/core"
import type { CommandRules, FileRules, NetworkRules } from "@evabus/policy"

export interface RunOptions {
  /** A folder in the workspace. */
  readonly cwd?: string | undefined
  readonly env?: Readonly<Record<string, string>> | undefined
  /** These two can only lower the sandbox's limits. */
  readonly timeout?: DurationInput | undefined
  readonly outputBytes?: number | undefined
}

export interface CommandResult {
  readonly exitCode: number
  /** Past the limit, its start and its end are kept, with a note between them. */
  readonly stdout: string
  readonly stderr: string
  /** The limit that ended the command, if one did. */
  readonly stopped?: "timeout" | "memory" | "output"
}

export interface FileVersion {
  /** From the top of the workspace, with links resolved. */
  readonly path: string
  /** Changes when the file does. Null where there is no file. */
  readonly version: string | null
}

export interface Found<A> {
  readonly items: ReadonlyArray<A>
  /** Whether a limit left some out. */
  readonly more: boolean
}

export interface SearchOptions {
  /** The file or folder to search. Defaults to the whole workspace. */
  readonly path?: string | undefined
  /** Defaults to 1,000. */
  readonly limit?: number | undefined
}

export interface GrepOptions extends SearchOptions {
  readonly glob?: string | undefined
  readonly ignoreCase?: boolean | undefined
}

export interface Match {
  readonly path: string
  readonly line: number
  readonly text: string
}

/** What the built-in tools ask the gate about. */
export interface SandboxPolicy {
  readonly commands: CommandRules
  readonly files: FileRules
  readonly network: NetworkRules
  /** False on the host, where writes ask. */
  readonly isolated: boolean
  /** The tools that write files are denied. */
  readonly readOnly?: boolean
}

/**
 * The port for a session's workspace. Paths are relative to it, or start with `/workspace`; one that the file policy
 * refuses is `permission_denied`. Operations on one workspace run one at a time, in the order they were asked for.
 */
export interface Sandbox {
  readonly policy: SandboxPolicy
  /** Runs a line of bash in a new shell. The command policy is the `bash` tool's: it does not judge your own code. */
  run(command: string, options?: RunOptions): Promise<CommandResult>
  locate(path: string): Promise<FileVersion>
  /** UTF-8, exactly as stored. */
  readFile(path: string): Promise<string>
  readBytes(path: string): Promise<Uint8Array>
  /** From line `first`, counted from 1, of a file of any size. Very long lines are cut. */
  readLines(path: string, first: number, limit: number): Promise<Found<string> & FileVersion>
  /** Whole or not at all, and synced. Makes missing folders. `check` sees what is there first, and may throw. */
  writeFile(path: string, content: string | Uint8Array, check?: (present: FileVersion) => void): Promise<FileVersion>
  /** Reads and writes a text file with nothing in between. */
  updateFile(path: string, change: (text: string, present: FileVersion) => string): Promise<FileVersion>
  glob(pattern: string, options?: SearchOptions): Promise<Found<string>>
  /** `pattern` is a JavaScript regular expression, tried on each line. */
  grep(pattern: string, options?: GrepOptions): Promise<Found<Match>>
}
