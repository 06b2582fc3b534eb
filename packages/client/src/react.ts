import {
  type DefinitionsOf,
  emptySession,
  type Eva,
  EvaError,
  foldSession,
  type IdOf,
  type InputAnswer,
  type InputRequest,
  type InTenant,
  type Json,
  type MessageInput,
  openRequests,
  type OrStated,
  type RoleOf,
  type RunDetails,
  type SendOptions,
  type Session,
  type SessionData,
  type SessionEvent,
  type SessionMethods,
  type SessionState,
  type TurnStream,
  type WatchedAt,
  type WatchedName,
} from "@evabus/core"
import { useEffect, useMemo, useState, useSyncExternalStore } from "react"
import { sleep } from "./Backoff.ts"
import type { ConnectionState, LiveConnection } from "./SharedStream.ts"

/** Events that arrive within this many milliseconds share one render. */
const RENDER_MILLIS = 30
const RECONNECT_MILLIS = 2000
const RECHECK_MILLIS = 10_000

/**
 * Waits for the next try, if `error` may pass. A 401 may: the user signs in again in another tab, or `auth` gets its
 * database back. So may the failure of a `view`, with the next state.
 */
const triesAgain = async ({ retryable, kind }: EvaError, signal: AbortSignal): Promise<boolean> => {
  if (!retryable && kind !== "unauthenticated" && kind !== "internal") return false
  await sleep(retryable ? RECONNECT_MILLIS : RECHECK_MILLIS, signal)
  return true
}

interface Snapshot {
  /**
   * The fold of its events so far. The reply that is streaming in is `state.turn?.draft`, and `finalText(state)` from
   * `evabus/core` gives the finished one.
   */
  readonly state: SessionState
  /** True until the first events or an error arrive. */
  readonly loading: boolean
  /** Why the stream has stopped. The hook tries again if it is `retryable`, `unauthenticated` or `internal`, and misses no event. */
  readonly error?: EvaError | undefined
  /** How the latest turn ended. Absent while one is under way. */
  readonly lastTurn?: SessionData["turn.completed"] | undefined
  /** Every subagent that it has called, the finished ones too. */
  readonly subagents: ReadonlyArray<SessionData["subagent.called"]>
}

/** Each method resolves once the daemon has accepted the call, and rejects with an `EvaError`. */
export interface LiveSession extends Snapshot {
  /** The approvals and questions that wait for an answer. */
  readonly requests: ReadonlyArray<InputRequest>
  readonly send: (message: MessageInput, options?: SendOptions) => Promise<void>
  readonly answer: (answer: InputAnswer) => Promise<void>
  readonly cancel: () => Promise<void>
}

const START: Snapshot = { state: emptySession, loading: true, subagents: [] }

const fold = ({ state, lastTurn, subagents }: Snapshot, event: SessionEvent): Snapshot => ({
  state: foldSession(state, event),
  loading: false,
  lastTurn: event.type === "turn.completed" ? event.data : event.type === "turn.started" ? undefined : lastTurn,
  subagents: event.type === "subagent.called" ? [...subagents, event.data] : subagents,
})

const follow = async (session: Session, signal: AbortSignal, show: (snapshot: Snapshot) => void): Promise<void> => {
  let snapshot = START
  let after = 0
  let render: ReturnType<typeof setTimeout> | undefined
  const update = (next: Snapshot): void => {
    snapshot = next
    render ??= setTimeout(() => {
      render = undefined
      if (!signal.aborted) show(snapshot)
    }, RENDER_MILLIS)
  }
  while (!signal.aborted) {
    try {
      if (snapshot.error) {
        // An idle session sends nothing, so its stream cannot tell that the daemon is back.
        await session.summary()
        update({ ...snapshot, error: undefined })
      }
      for await (const event of session.events({ after, signal })) {
        after = event.seq
        update(fold(snapshot, event))
      }
      return
    } catch (thrown) {
      const error = EvaError.from(thrown)
      update({ ...snapshot, loading: false, error })
      if (!(await triesAgain(error, signal))) return
    }
  }
}

/** A turn's first event is the record of the call that began it. */
const accepted = async (turn: TurnStream): Promise<void> => {
  for await (const _ of turn) return
}

/**
 * Follows a session for as long as the component is mounted, across broken connections. Make `eva` once, outside
 * the component: a new one starts the stream afresh.
 */
export const useSession = (
  eva: Pick<SessionMethods, "sessions">,
  sessionId: IdOf<"SessionId">,
  continuationToken?: string,
): LiveSession => {
  const session = useMemo(() => eva.sessions.open(sessionId, continuationToken), [eva, sessionId, continuationToken])
  const [shown, show] = useState({ session, snapshot: START })
  useEffect(() => {
    const unmounted = new AbortController()
    void follow(session, unmounted.signal, (snapshot) => show({ session, snapshot }))
    return () => unmounted.abort()
  }, [session])

  const methods = useMemo<Pick<LiveSession, "send" | "answer" | "cancel">>(
    () => ({
      send: (message, options) => session.post(message, options).then(() => {}),
      answer: (answer) => accepted(session.answer(answer)),
      cancel: () => session.cancel(),
    }),
    [session],
  )
  const snapshot = shown.session === session ? shown.snapshot : START
  return { ...snapshot, ...methods, requests: openRequests(snapshot.state) }
}

interface Watched {
  /** True until the first value or an error arrives. */
  readonly loading: boolean
  /** Why there is no value. The hook tries again if it is `retryable`, `unauthenticated` or `internal`. */
  readonly error?: EvaError | undefined
}

export interface LiveState<State> extends Watched {
  /** Undefined while loading, after an error, and while `view` shows this user nothing. */
  readonly state: State | undefined
}

export interface LiveRun<Run> extends Watched {
  readonly run: Run | undefined
}

type Watcher = Pick<Eva, "watch" | "~definitions" | "~role">

const LOADING: LiveState<never> = { state: undefined, loading: true }

/** The latest of the values that `watch` gives. A new `watch` starts afresh. */
const useLatest = <Value>(watch: (signal: AbortSignal) => AsyncIterable<Value | undefined>): LiveState<Value> => {
  const [shown, show] = useState<{ watch: typeof watch; latest: LiveState<Value> }>({ watch, latest: LOADING })
  useEffect(() => {
    const unmounted = new AbortController()
    const { signal } = unmounted
    const read = async (): Promise<void> => {
      while (!signal.aborted) {
        try {
          for await (const state of watch(signal)) show({ watch, latest: { state, loading: false } })
          return
        } catch (thrown) {
          const error = EvaError.from(thrown)
          show({ watch, latest: { state: undefined, loading: false, error } })
          if (!(await triesAgain(error, signal))) return
        }
      }
    }
    void read()
    return () => unmounted.abort()
  }, [watch])
  return shown.watch === watch ? shown.latest : LOADING
}

/**
 * An actor's state, or the current run of a workflow's key, for as long as the component is mounted. A user gets what `view`
 * returns. `State` is its type where the client has no definitions. Make `eva` once, outside the component. After a 401, or a
 * `view` that fails, the hook tries again every 10 seconds.
 */
export const useActorState = <State = Json, Source extends Watcher = Watcher, const Name extends string = string>(
  eva: Source,
  actor: WatchedName<DefinitionsOf<Source>, Name, RoleOf<Source>>,
  key?: string,
  { tenant }: InTenant = {},
): LiveState<OrStated<WatchedAt<DefinitionsOf<Source>, Name, RoleOf<Source>>, State>> =>
  useLatest(
    useMemo(
      // The actor's own code made each value.
      () => (signal: AbortSignal) => eva.watch<string>(actor, key, { tenant, signal }) as AsyncIterable<never>,
      [eva, actor, key, tenant],
    ),
  )

/** One run of a workflow, until it ends. A user gets what the workflow's `view` returns, and `Run` is its type. */
export const useRun = <Run = RunDetails>(eva: Pick<Eva, "runs">, id: IdOf<"RunId">): LiveRun<Run> => {
  const { state, ...rest } = useLatest(
    useMemo(() => (signal: AbortSignal) => eva.runs.watch<Run>(id, { signal }), [eva, id]),
  )
  return { run: state, ...rest }
}

const IDLE: ConnectionState = { status: "idle" }

/** How a client's shared connection is doing. It stays open for as long as the component is mounted. */
export const useConnection = ({ connection }: { readonly connection: LiveConnection }): ConnectionState =>
  useSyncExternalStore(
    connection.subscribe,
    () => connection.state,
    () => IDLE,
  )
