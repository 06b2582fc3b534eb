import { replyText, type Usage } from "./Content.ts"
import type { Json } from "../parse/Json.ts"
import { bus, type Principal } from "../identity/Principal.ts"
import type { Omissions, Recovery } from "./Recovery.ts"
import type {
  CallResult,
  Compaction,
  InputRequest,
  InputResolution,
  JsonObject,
  Message,
  PromptIds,
  SessionData,
  SessionOrigin,
  WorkflowWait,
} from "./SessionEvent.ts"

export type UserMessage = SessionData["user.message"]

/** A tool call of the step under way. */
export interface Call {
  readonly callId: string
  readonly tool: string
  /** The model's arguments. */
  readonly input?: Json
  /** What `execute` will get, where the tool's schema makes that differ from `input`. */
  readonly parsed?: Json | undefined
  /** `waiting` is for a person, a sign-in, a subagent or a workflow. */
  readonly phase: "requested" | "allowed" | "started" | "waiting" | "done"
  /** How often it was started since it was last allowed. */
  readonly starts: number
  readonly authorization?: { readonly connection: string; readonly url: string } | undefined
  /** Set from a wait for workflows until the tool goes on. */
  readonly parked?: WorkflowWait | undefined
  readonly result?: CallResult
}

/** A turn that failed, and that the retry of a dead letter can take up again. */
export interface FailedTurn {
  /** The `seq` of each event that the turn had taken, and whose dead letter has not been retried. */
  readonly events: ReadonlyArray<number>
  /** Its part of `messages`, from this index up to `to`. */
  readonly from: number
  readonly to: number
  /** Set once the retry of one event has finished the turn. The retries of the other events get the same answer. */
  readonly answer?: Json | undefined
}

export interface Turn {
  readonly number: number
  readonly inputs: ReadonlyArray<UserMessage>
  /** The index in `messages` at which it begins. */
  readonly from: number
  /** For a retry: what is left of the failed turn that it goes on with. */
  readonly resumed?: Pick<FailedTurn, "events" | "answer">
  /** How many replies the model has given. */
  readonly steps: number
  /** How many tokens the session had used when it began. */
  readonly tokensBefore: number
  /** And what they had cost. */
  readonly usdBefore?: number | undefined
  /** The output limit, set by a budget, at which the step's last call was cut off. */
  readonly cutOffAt?: number | undefined
  /** Set from a failed model call until the step has its reply. */
  readonly recovery?: Recovery | undefined
  /** The summary that belongs to the last of `recovery.reductions`. */
  readonly trialCompaction?: Compaction | undefined
  /** Set from a wait for the provider or a budget until the step has its reply. */
  readonly waiting?: SessionData["model.waiting"] | undefined
  /** The reply that is streaming in. */
  readonly draft: { readonly model: string; readonly text: string; readonly reasoning: string } | undefined
  readonly calls: ReadonlyArray<Call>
}

export type SessionStatus = "idle" | "running" | "parked" | "completed"

/** All that is known of a session. It is the fold of its events, on the server and in every client alike. */
export interface SessionState extends SessionOrigin {
  readonly status: SessionStatus
  /** Its latest ending was for being idle. Its key has passed to the next session, even if a late message has opened it again. */
  readonly expired?: true | undefined
  /** The whole conversation, whatever was compacted. */
  readonly messages: ReadonlyArray<Message>
  readonly compaction?: Compaction | undefined
  /** What requests leave out, because the provider answered only without it. */
  readonly omitted?: Omissions | undefined
  readonly queue: ReadonlyArray<UserMessage>
  /** How many turns have started. */
  readonly turns: number
  readonly turn: Turn | undefined
  readonly failed: ReadonlyArray<FailedTurn>
  readonly requests: ReadonlyArray<InputRequest & { readonly resolution?: InputResolution }>
  /** Subagents at work. */
  readonly children: ReadonlyArray<SessionData["subagent.called"]>
  /** Its own and its subagents'. */
  readonly usage: Usage
  /** The provider's count for the first `messages` messages, with instructions and tools. */
  readonly measured?: { readonly tokens: number; readonly messages: number } | undefined
  /** Calls that were cut off. The same again goes to a person. */
  readonly uncertain: ReadonlyArray<Pick<Call, "tool" | "input">>
  /** The IDs of calls that a rewind took out of `messages`. An ID is a call's idempotency key, so none is used again. */
  readonly rewoundCalls?: ReadonlyArray<string>
  /** The values of `defineState`, by name. */
  readonly values: JsonObject
  /** Of its last request. */
  readonly prompt?: PromptIds | undefined
  /** What each `defineDynamic` last chose, and in which turn. */
  readonly choices: { readonly [slot: string]: { readonly name: string | null; readonly turn: number } }
}

export const emptySession: SessionState = {
  agent: "",
  owner: bus,
  status: "idle",
  messages: [],
  queue: [],
  turns: 0,
  turn: undefined,
  failed: [],
  requests: [],
  children: [],
  usage: { input: 0, output: 0 },
  uncertain: [],
  values: {},
  choices: {},
}

/** Whether the session has ended for good. It then gives only a cancelled turn to a message that slipped in. */
export const isClosed = ({ status, expired }: SessionState): boolean => status === "completed" && !expired

/** Whom the turn under way acts for. A turn takes the messages of one sender only, with one set of roles. */
export const speakerOf = ({ turn, owner }: SessionState): Principal => turn?.inputs[0]?.principal ?? owner

/** The failed turn that a retry of the event at `seq` goes on with. */
export const failedTurnOf = ({ failed }: SessionState, seq: number | undefined): FailedTurn | undefined =>
  failed.find(({ events }) => events.some((each) => each === seq))

/** What a call's `execute` gets, as JSON. Before the call has reached the gate, this is the model's arguments. */
export const inputOf = ({ input = null, parsed = input }: Pick<Call, "input" | "parsed">): Json => parsed

/** The approvals and questions that wait for an answer. */
export const openRequests = ({ requests }: SessionState): Array<InputRequest> =>
  requests.filter(({ resolution }) => !resolution)

/** The text of the model's latest reply, if that is the last thing in the conversation. */
export const finalText = ({ messages }: SessionState): string => {
  const last = messages.at(-1)
  return last?.role === "assistant" ? replyText(last.content) : ""
}
