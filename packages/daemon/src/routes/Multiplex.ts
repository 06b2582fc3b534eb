import type { Viewer, Watches } from "@evabus/agent-runtime"
import { MAX_USER_SUBSCRIPTIONS, type Subscription } from "@evabus/api"
import { attempt, type ErrorJson, EvaError, invalid, isOperator, type SessionEvent } from "@evabus/core"
import type { Sessions } from "@evabus/session"
import * as Arr from "effect/Array"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"

/** A session adds a page without a permit only while less than this waits to be sent. */
const FULL_CHARACTERS = 256 * 1024
const PERMITS = 32

/**
 * The lines that wait for a response's next write. A value is read only with a permit, which comes back once its line
 * has been taken, so a reader that has stopped holds a few values however many subscriptions it has.
 */
class Lines {
  #lines: Array<string> = []
  #characters = 0
  #free = PERMITS
  /** The permits of `#lines`. */
  #spent = 0
  readonly #waiting = new Set<() => void>()
  #failure: EvaError | undefined
  #wake: (() => void) | undefined

  get isFull(): boolean {
    return this.#characters >= FULL_CHARACTERS
  }

  permit(): Promise<void> {
    if (this.#free === 0) return new Promise((resolve) => this.#waiting.add(resolve))
    this.#free--
    return Promise.resolve()
  }

  /** Gives a permit back: at once, or if there are lines, with those. */
  release(): void {
    if (this.#lines.length > 0) {
      this.#spent++
      return
    }
    const [next] = this.#waiting
    if (!next) {
      this.#free++
      return
    }
    this.#waiting.delete(next)
    next()
  }

  add(line: string): void {
    this.#lines.push(line)
    this.#characters += line.length
    this.#wakeSoon()
  }

  /** Ends the response, after the lines that it has. */
  fail(error: EvaError): void {
    this.#failure ??= error
    this.#wakeSoon()
  }

  readonly take: Effect.Effect<Array<string>, EvaError> = Effect.callback((resume) => {
    const give = (): void => {
      if (this.#lines.length === 0) return resume(Effect.fail(this.#failure!))
      const [lines, spent] = [this.#lines, this.#spent]
      ;[this.#lines, this.#characters, this.#spent] = [[], 0, 0]
      for (let count = 0; count < spent; count++) this.release()
      resume(Effect.succeed(lines))
    }
    if (this.#lines.length > 0 || this.#failure) give()
    else this.#wake = give
  })

  // Later in this turn of the event loop, so that all that one commit has changed shares a write.
  #wakeSoon(): void {
    if (this.#wake) setImmediate(this.#wake)
    this.#wake = undefined
  }
}

export interface Sources {
  readonly watches: Watches["Service"]
  readonly sessions: Sessions["Service"]
  readonly viewer: Viewer
  readonly shown: (error: EvaError) => ErrorJson
}

type OfSession = Extract<Subscription, { readonly session: string }>

const tooMany = new EvaError({
  kind: "resource_exhausted",
  message: `A user's connection carries at most ${MAX_USER_SUBSCRIPTIONS} watches and sessions. End some first.`,
  retryable: false,
})

const followValue = async (lines: Lines, id: number, watch: ReturnType<Sources["watches"]["open"]>): Promise<void> => {
  while (await watch.due()) {
    await lines.permit()
    try {
      const update = await watch.read()
      if (update) lines.add(`{"id":${id},"tag":"${update.tag}"${update.json ? `,"value":${update.json}` : ""}}`)
    } finally {
      lines.release()
    }
  }
  lines.add(JSON.stringify({ id, done: true }))
}

/** A page that finds no room is dropped, and read again from the log once there is some. */
const followSession = Effect.fnUntraced(function* (
  { sessions, viewer }: Sources,
  lines: Lines,
  id: number,
  { session, ...query }: OfSession,
): Effect.fn.Return<never, EvaError> {
  if (typeof session !== "string") return yield* invalid("A session's ID must be text.")
  let { after } = query
  let hasPermit = false
  const release = (): void => {
    if (hasPermit) lines.release()
    hasPermit = false
  }
  const send = (events: Arr.NonEmptyReadonlyArray<SessionEvent>): boolean => {
    if (lines.isFull && !hasPermit) return false
    for (const event of events) lines.add(JSON.stringify({ id, event }))
    after = Arr.lastNonEmpty(events).seq
    release()
    return true
  }
  for (;;) {
    // With a permit it reads only what is there, since a session that was deleted meanwhile would keep it for ever.
    yield* sessions.stream(viewer.principal, session, { ...query, after, follow: !hasPermit }).pipe(
      Effect.flatMap(({ stream }) =>
        Stream.runForEachWhile(Stream.chunks(stream), (page) => Effect.succeed(send(page))),
      ),
      Effect.ensuring(Effect.sync(release)),
    )
    if (!lines.isFull) continue
    yield* Effect.promise(() => lines.permit())
    hasPermit = true
  }
})

/** The JSON lines of all of `subscriptions`, which are not checked yet. A refusal ends only the one that it is about. */
export const multiplex = (
  sources: Sources,
  subscriptions: ReadonlyArray<Subscription>,
): Stream.Stream<string, EvaError> => {
  const { watches, viewer, shown } = sources
  const start = Effect.gen(function* (): Effect.fn.Return<Lines, never, Scope.Scope> {
    const lines = new Lines()
    const closers: Array<() => void> = []
    yield* Effect.addFinalizer(() => Effect.sync(() => closers.forEach((close) => close())))

    for (const [id, subscription] of subscriptions.entries()) {
      // A retryable error ends the response, so that the reader comes back, perhaps to another node.
      const refuse = (error: EvaError): void =>
        error.retryable ? lines.fail(error) : lines.add(JSON.stringify({ id, error: shown(error) }))
      if (id >= MAX_USER_SUBSCRIPTIONS && !isOperator(viewer.principal)) refuse(tooMany)
      else if (!Predicate.isObject(subscription)) refuse(invalid("A subscription must be an object."))
      else if ("session" in subscription) {
        const following = followSession(sources, lines, id, subscription)
        yield* Effect.forkScoped(Effect.catch(following, (error) => Effect.sync(() => refuse(error))))
      } else {
        const { tag, ...target } = subscription
        yield* Effect.match(
          attempt(() => watches.open(viewer, target, tag)),
          {
            onFailure: refuse,
            onSuccess(watch) {
              closers.push(watch.close)
              followValue(lines, id, watch).catch((thrown: unknown) => (watch.close(), refuse(EvaError.from(thrown))))
            },
          },
        )
      }
    }
    return lines
  })
  return Stream.unwrap(Effect.map(start, ({ take }) => Stream.fromIterableEffectRepeat(take)))
}
