import type { CommandResult } from "@evabus/session"

export interface Limits {
  readonly timeoutMillis: number
  /** For each of the two streams. */
  readonly outputBytes: number
  readonly memoryBytes: number
}

export interface Command extends Limits {
  readonly command: string
  /** The workspace's folder on the host. */
  readonly root: string
  /** Relative to `root`. */
  readonly cwd: string
  /** Added to the back end's own few variables. None of the runtime's variables may reach a command. */
  readonly env: Readonly<Record<string, string>>
}

/** How commands run in a workspace. `sandboxContract`, from `evabus/testing`, checks one. */
export interface Backend {
  /** Whether commands are kept from the rest of the host. If they are not, commands and writes need approval. */
  readonly isolated: boolean
  /** Settles only once all that the command started has ended. It rejects if `signal` aborts. */
  run(this: void, command: Command, signal: AbortSignal): Promise<CommandResult>
}
