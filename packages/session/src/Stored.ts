import { emptySession, type EvaError, foldSession, type SessionEvent, type SessionState } from "@evabus/core"
import type { Log } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import * as Stream from "effect/Stream"
import { toSessionEvent } from "./Records.ts"

// A session as anyone may see it: only what is synced, on whichever node. `Live` is the one that runs.

export const storedEvents = (
  log: Log,
  session: string,
  after: number,
  follow: boolean,
): Stream.Stream<SessionEvent, EvaError> =>
  Stream.map(log.followers.stream(after, { stream: session }, follow), toSessionEvent)

/** The fold of its events so far, and the last one's `seq`. `visit` sees each event with the state after it. */
export const storedState = (
  log: Log,
  session: string,
  visit?: (state: SessionState, event: SessionEvent) => void,
): Effect.Effect<{ state: SessionState; seq: number }, EvaError> =>
  Stream.runFold(
    storedEvents(log, session, 0, false),
    () => ({ state: emptySession, seq: 0 }),
    (so, event) => {
      const state = foldSession(so.state, event)
      visit?.(state, event)
      return { state, seq: event.seq }
    },
  )

/** The first event past `after` that is wanted, or else the one that ends the session. */
export const awaitEvent = (
  log: Log,
  session: string,
  after: number,
  isWanted: (event: SessionEvent) => boolean = () => false,
): Effect.Effect<SessionEvent, EvaError> =>
  storedEvents(log, session, after, true).pipe(
    Stream.filter((event) => isWanted(event) || event.type === "session.completed"),
    Stream.runHead,
    Effect.map(Option.getOrThrow),
  )
