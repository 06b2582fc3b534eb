import type { ActorContext, Services } from "@evabus/agent-runtime"
import type {
  CallResult,
  ContentPart,
  Continuing,
  ErrorJson,
  InputAnswer,
  InputRequest,
  InTenant,
  Json,
  MessageReceipt,
  Principal,
  PublishInput,
  Receipt,
  SessionData,
  SessionEvent,
  SessionEventType,
  SessionStreamQuery,
  SessionSummary,
  TurnPolicy,
} from "@evabus/core"
import type { RetryOptions } from "@evabus/scheduler"
import * as Predicate from "effect/Predicate"
import type { Auth } from "./Auth.ts"

/** A file that `fetchFile` will get. */
export interface FileLink {
  readonly type: "image" | "file"
  readonly mediaType: string
  readonly url: string
  readonly name?: string | undefined
}

export type InboundMessage = string | ReadonlyArray<ContentPart | FileLink>

export interface SpeakerOptions {
  /** Who speaks. Defaults to whoever `auth` let in. */
  readonly principal?: Principal | undefined
}

/** A session as a channel sees it. The channel decides who may speak at an address, so no further check is made. */
export interface ChannelSession<State> {
  /**
   * Resolves once the message is on disk. With the platform's own `id`, a repeated delivery is stored once. `state` replaces the
   * session's channel state.
   */
  send(
    message: InboundMessage,
    options?: SpeakerOptions & { readonly id?: string | undefined; readonly state?: State | undefined },
  ): Promise<MessageReceipt & { readonly sessionId: string }>
  /** An approval still needs a principal who is an approver. */
  answer(answer: InputAnswer, options?: SpeakerOptions): Promise<void>
  cancel(): Promise<void>
  /** Queues a turn that only summarises the history. */
  compact(): Promise<void>
  summary(): Promise<SessionSummary>
  /** Ends the session. The next message to its address starts another. */
  end(): Promise<void>
  /** If this makes the session, the speaker owns it. */
  id(options?: SpeakerOptions): Promise<string>
  /** Its open approvals and questions, oldest first. */
  waiting(): Promise<ReadonlyArray<InputRequest>>
  /** The bytes of a file that its events name. */
  file(id: string): Promise<Uint8Array<ArrayBuffer>>
  events(query?: SessionStreamQuery): AsyncIterable<SessionEvent>
}

export type ToolOutcome = { readonly sessionId: string } & (
  | CallResult
  | { readonly status: "parked"; readonly requests: ReadonlyArray<InputRequest> }
)

/** What a channel's code can do. Whatever it starts is on disk before the route's response goes out, awaited or not. */
export interface ChannelArgs<State> {
  readonly principal: Principal
  readonly services: Services
  publish(this: void, event: PublishInput): Promise<Receipt>
  /** The session of an address, such as a thread. It is made, once, when it is first used. Each tenant has its own, by default the speaker's. */
  from(this: void, address: string, options?: InTenant): ChannelSession<State>
  /** The session of an address, if it has one. */
  resolveSession(this: void, address: string, options?: InTenant): Promise<ChannelSession<State> | undefined>
  /** A session of the caller's own, by ID, whose events then come to this channel too. An anonymous caller needs its token. */
  attachSession(this: void, sessionId: string, proof?: Continuing): Promise<ChannelSession<State>>
  /** Answers an approval or a question in any session, as far as that principal may. */
  answer(
    this: void,
    answer: InputAnswer & Continuing & { readonly sessionId: string },
    options?: SpeakerOptions,
  ): Promise<void>
  /** Starts a conversation on another channel, through its `receive`. */
  to<Target>(
    this: void,
    channel: Channel<Target>,
    target: NoInfer<Target>,
  ): {
    send(
      message: string,
      options: { readonly principal: Principal; readonly id?: string | undefined },
    ): Promise<Receipt>
  }
  /** Runs one of the agent's tools, through the gate, in a session of its own. */
  invokeTool(this: void, tool: string, input?: unknown): Promise<ToolOutcome>
  /** The same calls for another speaker, or for another of the channel's `agents`. Addresses are each agent's own. */
  with(this: void, choice: SpeakerOptions & { readonly agent?: string | undefined }): ChannelArgs<State>
  /**
   * Runs `text` if it is one of the agent's commands, such as `/new`, and gives what to say. Otherwise it gives nothing.
   * With the `step` of a `receive`, a retry does not run it again.
   */
  command(
    this: void,
    address: string,
    text: string,
    options?: Partial<Pick<ActorContext, "step">>,
  ): Promise<{ readonly reply: string } | undefined>
  describe(this: void): {
    readonly channel: string
    readonly agent: string | undefined
    /** All that the channel can reach. The first is the default. */
    readonly agents: ReadonlyArray<string>
    readonly description: string | undefined
  }
}

export interface RouteArgs<State> extends ChannelArgs<State> {
  readonly params: Readonly<Record<string, string>>
}

/** Returning nothing answers 202. */
export type RouteHandler<State> = (
  request: Request,
  args: RouteArgs<State>,
) => Response | void | Promise<Response | void>

export interface Route<State> {
  readonly method: string
  readonly path: string
  readonly handle: RouteHandler<State>
}

/** TypeScript checks a call that returns a function last, once it knows the channel's `state`, and so can pass that type in. */
export interface CallableRoute<State> extends Route<State> {
  (...call: Parameters<RouteHandler<State>>): ReturnType<RouteHandler<State>>
}

const route =
  (method: string) =>
  <State = Json>(path: string, handle: RouteHandler<State>): CallableRoute<State> =>
    Object.assign((request: Request, args: RouteArgs<State>) => handle(request, args), { method, path, handle })

/** Routes are served at the path that they name, in which `:name` stands for one segment. */
export const [GET, POST, PUT, PATCH, DELETE] = [
  route("GET"),
  route("POST"),
  route("PUT"),
  route("PATCH"),
  route("DELETE"),
]

/** What outbound code gets. It runs as a durable subscriber: a throw is retried, and at last is a dead letter. */
export interface OutboundContext<State, Target> extends Pick<
  ActorContext,
  "tenant" | "services" | "step" | "signal" | "log" | "attempt"
> {
  readonly agent: string
  readonly sessionId: string
  /** Absent for an attached session, and for an approval that is sent to `target`. */
  readonly address: string | undefined
  /** The `target` in the agent's `approvals`, for an approval of a session that has no address in this channel. */
  readonly target: Target | undefined
  /** This session's channel state. Changes are saved unless the code throws. */
  state: State
  /** The same on every try at this event. */
  readonly idempotencyKey: string
  /** The bytes of a file that the session's events name. */
  file(this: void, id: string): Promise<Uint8Array<ArrayBuffer>>
}

export interface ProgressContext {
  readonly address: string
  /** The IDs of the messages that the turn took. Empty where it goes on after a wait for a person. */
  readonly messages: ReadonlyArray<string>
  /** Aborted when the turn ends or parks. */
  readonly signal: AbortSignal
}

/** What `connect` gets. */
export interface HeldConnection<State> {
  /** Aborted when this process must let go: at a stop, a reload, or a move to another node. */
  readonly signal: AbortSignal
  readonly log: ActorContext["log"]
  /**
   * Runs `code`, and resolves once all that it started is on disk. Acknowledge a message only after that. If the message
   * is refused as `invalid_argument`, `permission_denied` or `conflict`, this logs the reason and gives undefined.
   */
  handle<A>(this: void, code: (args: ChannelArgs<State>) => A | Promise<A>): Promise<A | undefined>
  /** Where to resume, as JSON, for a platform that does not remember. It outlives a restart and a move. */
  readonly cursor: {
    get(this: void): Promise<Json | undefined>
    set(this: void, value: Json): Promise<void>
  }
}

export interface Reply {
  readonly text: string
  /** The output limit ended the model's reply. `text` ends with a line that says so, and a reply with `error` follows. */
  readonly cutOff?: true
  /** The turn failed. `text` then says only that, since an error's own words are for the operator. */
  readonly error?: ErrorJson
}

export interface ChannelOptions<State, Target> {
  /** Who may call its routes. Only a channel that has `connect` and no routes does without. */
  readonly auth?: Auth | undefined
  /** More agents that it can reach, through `args.with({ agent })`. */
  readonly agents?: ReadonlyArray<string> | undefined
  /**
   * Holds a socket, or polls, until `signal` aborts. One node runs it. When it returns or throws, it runs again after 250 ms,
   * doubling up to a minute, or after five minutes if it threw `unauthenticated` or `permission_denied`.
   */
  connect?(this: void, connection: HeldConnection<NoInfer<State>>): Promise<void>
  /** Shows that a turn is running, until `signal` aborts. It is not awaited or retried, and its failure is only logged. */
  progress?(this: void, ctx: ProgressContext): Promise<void>
  readonly routes?: ReadonlyArray<Route<NoInfer<State>>> | undefined
  /** Each session's initial channel state, as JSON. */
  readonly state?: State
  /** Posts a turn's answer. After a crash it may run again, so put what must not repeat in `ctx.step`. */
  deliver?(this: void, reply: Reply, ctx: OutboundContext<NoInfer<State>, NoInfer<Target>>): unknown
  readonly events?:
    | {
        readonly [Type in SessionEventType]?: (
          data: SessionData[Type],
          ctx: OutboundContext<NoInfer<State>, NoInfer<Target>>,
        ) => unknown
      }
    | undefined
  /**
   * Takes a message that a schedule or another channel sends to `target`: usually `from(address).send(message, { id })`.
   * A `to` from here counts as a hop towards the limit on loops.
   */
  receive?(
    this: void,
    input: { readonly message: string; readonly target: Target; readonly id: string },
    args: ChannelArgs<NoInfer<State>> & Pick<ActorContext, "step">,
  ): unknown
  /** Asked before each run of a user's reminder: who that user is now, or nothing if they may no longer use the channel. */
  reauthorize?(this: void, principal: Principal): Principal | undefined | Promise<Principal | undefined>
  /** Overrides the agent's. */
  readonly turnPolicy?: TurnPolicy | undefined
  /** For outbound work. Defaults to 10 attempts. */
  readonly retry?: RetryOptions | undefined
  /** The web origins that may call its routes. Without it, a request from another site's page is refused. */
  readonly cors?:
    | { readonly origins: ReadonlyArray<string> | "*"; readonly headers?: ReadonlyArray<string> | undefined }
    | undefined
  /** What each file of a message may be: by default any type, up to the agent's `limits.fileBytes`. `mediaTypes` may end in `/*`. */
  readonly uploadPolicy?:
    | { readonly maxBytes?: number | undefined; readonly mediaTypes?: ReadonlyArray<string> | undefined }
    | undefined
  /** Gets the bytes of a file that a message only links to. */
  fetchFile?(this: void, url: string): Response | Uint8Array | Promise<Response | Uint8Array>
}

export interface Channel<Target = unknown> {
  readonly _tag: "Channel"
  /** Exists only as a type, and never at run time. */
  readonly Target?: Target
  readonly options: ChannelOptions<unknown, unknown>
}

/** A way in from the outside world, and back out. */
export const defineChannel = <State = Json, Target = never>(options: ChannelOptions<State, Target>): Channel<Target> =>
  // The runtime owns the state that it passes, and `to` is typed by `Target`.
  ({ _tag: "Channel", options: options as never })

export const isChannel = (value: unknown): value is Channel => Predicate.isTagged(value, "Channel")
