// Only modules that are reached by `await import()` may import this one.
import type * as Protocol from "@a2a-js/sdk"
import type * as Client from "@a2a-js/sdk/client"
import type * as Errors from "@a2a-js/sdk/errors"
import type * as Server from "@a2a-js/sdk/server"
import { loadPeer } from "@evabus/agent-runtime"

export const protocol: typeof Protocol = loadPeer("@a2a-js/sdk")
export const errors: typeof Errors = loadPeer("@a2a-js/sdk/errors")
export const loadClient = (): typeof Client => loadPeer("@a2a-js/sdk/client")
export const loadServer = (): typeof Server => loadPeer("@a2a-js/sdk/server")

const { TaskState } = protocol

export const isTerminal = (state: Protocol.TaskState | undefined): boolean =>
  state === TaskState.TASK_STATE_COMPLETED ||
  state === TaskState.TASK_STATE_FAILED ||
  state === TaskState.TASK_STATE_CANCELED ||
  state === TaskState.TASK_STATE_REJECTED

/** Whether a task in this state waits for a person. */
export const isInterrupted = (state: Protocol.TaskState | undefined): boolean =>
  state === TaskState.TASK_STATE_INPUT_REQUIRED || state === TaskState.TASK_STATE_AUTH_REQUIRED
