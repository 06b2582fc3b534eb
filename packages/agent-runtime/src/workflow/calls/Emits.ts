import { parseMillis, SetMap } from "@evabus/core"
import type { AnyTopic } from "../../define/TypedTopic.ts"
import { derivedId, type EntryOfKind } from "../../journal/Entry.ts"
import { emitted, type TypedEmitOptions } from "../../run/Outbox.ts"
import type { ScopeView } from "../Views.ts"

type Emit = EntryOfKind<"Emit">

const NAME = "\u0001emit "

/** The two ways in which a replay finds an emit again: by its payload, or by its place in the code. */
const identities = ({ topic, key, input, after, isStale }: Emit): [string, string] => [
  `${topic} ${input} ${key}`,
  `${topic} ${isStale ? input : after} ${key}`,
]

/**
 * One scope's emits. An emit has no name, so a replay's emit repeats a recorded one to the same topic and key that has
 * the same payload, which outlasts a deploy, or that followed the same entry, which outlasts a payload that varies.
 */
export class Emits {
  readonly #scope: ScopeView
  /** The recorded emits that this attempt has not repeated, under both of their identities. */
  readonly #unclaimed = new SetMap<string, Emit>()
  /**
   * By the payload of a recorded emit, how to publish the one that was taken for it by its place alone. If that payload
   * still comes, the other emit was a new one, from a branch that had overtaken.
   */
  readonly #overtakers = new SetMap<string, () => void>()
  #count = 0

  constructor(scope: ScopeView) {
    const { journal } = (this.#scope = scope)
    const recorded = [...journal.rows.byName].filter(([name]) => name.startsWith(NAME))
    for (const [name, { entry }] of recorded.sort(([a], [b]) => a.length - b.length || (a < b ? -1 : 1))) {
      this.#count = Number(name.slice(NAME.length))
      if (entry._tag === "Emit" && !journal.isSkipped(name))
        for (const each of identities(entry)) this.#unclaimed.add(each, entry)
    }
  }

  emit(key: string, to: string | AnyTopic, payload: unknown, options: TypedEmitOptions = {}): void {
    const { journal, run } = this.#scope
    const { definition, generation, log, actorTimers } = run.workflow
    const event = emitted(generation.intake, { definition, cause: run.ref.entry, key }, to, payload, options)
    const delay = options.delay === undefined ? undefined : parseMillis("delay", options.delay)
    const entry: Emit = {
      _tag: "Emit",
      topic: event.topic,
      key: event.key ?? "",
      input: derivedId(event.json),
      after: journal.told,
      within: journal.enclosingStep(),
    }
    const publish = (): void => {
      run.expectRoom(1, event.json.length)
      const name = NAME + ++this.#count
      log.writer.record((commit) => {
        commit.write(journal.rows.put(name, entry))
        if (delay === undefined) commit.publish(event)
        else
          actorTimers.delay(
            commit,
            `${definition.name}/${this.#scope.operation(name)}`,
            actorTimers.after(delay, event),
          )
      })
    }
    this.#unlessRepeated(entry, publish)
  }

  #unlessRepeated(entry: Emit, publish: () => void): void {
    const { journal } = this.#scope
    const [payload, place] = identities(entry)
    const [overtaker] = this.#unclaimed.has(payload) ? [] : (this.#overtakers.get(payload) ?? [])
    if (overtaker) return (this.#overtakers.remove(payload, overtaker), overtaker())

    const [same] = this.#unclaimed.get(payload) ?? this.#unclaimed.get(place) ?? []
    if (!same) return publish()
    for (const each of identities(same)) this.#unclaimed.remove(each, same)
    const dependsOnTiming = !journal.isResuming && !journal.attempt.isStarting
    if (same.input !== entry.input && dependsOnTiming) this.#overtakers.add(identities(same)[0], publish)
  }
}
