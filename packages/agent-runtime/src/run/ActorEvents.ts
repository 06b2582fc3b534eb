import { covers, EvaError, type Event, parsePattern, type TopicPattern } from "@evabus/core"
import { type Entry, toEvent } from "@evabus/eventbus"
import { type ActorEvent, type AnyTopic, isTypedTopic } from "../define/TypedTopic.ts"
import { timerName } from "./NamedTimers.ts"

const NO_PARAMS = Object.freeze({})
const MAX_REMEMBERED_TOPICS = 4096

/** One entry of `on`. */
interface Match {
  readonly type: string
  readonly pattern: TopicPattern
  readonly typed: AnyTopic | undefined
}

/** Turns the log's events into what an actor's `on` promises its handler. */
export class ActorEvents {
  readonly #entries: ReadonlyArray<Match>
  /** The typed topics, if `on` has nothing else. The handler's type then allows only their payloads. */
  readonly #onlyTyped: ReadonlyArray<AnyTopic>
  readonly #remembered = new Map<string, Match | undefined>()

  constructor(on: ReadonlyArray<string | AnyTopic>) {
    const typed = on.filter(isTypedTopic)
    this.#onlyTyped = typed.length === on.length ? typed : []
    this.#entries = [
      ...typed.map((each) => ({ type: each.template, pattern: each.pattern, typed: each })),
      ...on.flatMap((each) =>
        isTypedTopic(each) ? [] : [{ type: each, pattern: parsePattern(each), typed: undefined }],
      ),
    ]
  }

  get allTyped(): boolean {
    return this.#onlyTyped.length > 0
  }

  /** Throws `invalid_argument` for a payload that does not fit. */
  present(entry: Entry): ActorEvent<string, unknown> {
    const event = toEvent(entry)
    const timer = timerName(entry)
    if (timer !== undefined) return { ...event, type: entry.topic, params: NO_PARAMS, timer }

    const match = this.#matchOf(entry)
    const typed = match?.typed
    if (!match) return { ...event, params: NO_PARAMS, type: entry.topic, ...this.fit(event.payload) }
    // Made in place: this runs for every event, and `event` is a copy already.
    const extended: Event & { type?: string; params?: object } = event
    extended.type = match.type
    extended.params = typed ? typed.params(entry.topic) : NO_PARAMS
    if (typed) Object.assign(extended, { payload: typed.shape.parse(`The payload of ${match.type}`, event.payload) })
    return extended as ActorEvent
  }

  /** For a payload that comes by a target, a route or an invocation: the first typed topic that accepts it. */
  fit(payload: unknown): { type?: string; payload: unknown } {
    let refusal: EvaError | undefined
    for (const { shape, template } of this.#onlyTyped) {
      try {
        return { type: template, payload: shape.parse(`The input, as a payload of ${template},`, payload) }
      } catch (error) {
        refusal ??= EvaError.from(error)
      }
    }
    if (refusal) throw refusal
    return { payload }
  }

  #matchOf({ topic }: Entry): Match | undefined {
    const remembered = this.#remembered.get(topic)
    if (remembered) return remembered
    if (this.#remembered.size >= MAX_REMEMBERED_TOPICS) this.#remembered.clear()
    const match = this.#entries.find(({ pattern }) => covers(pattern, topic))
    this.#remembered.set(topic, match)
    return match
  }
}
