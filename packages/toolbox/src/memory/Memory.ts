import { type Awaitable, type FindingsAt, members, oneOf, settled } from "@evabus/agent-runtime"
import {
  asGiven,
  bus,
  type DurationInput,
  EvaError,
  instanceKey,
  invalid,
  isAnonymous,
  type Note,
  parseCount,
  parseFields,
  parseKey,
  parseMillis,
  quote,
  type UserMessage,
} from "@evabus/core"
import { retryStorage } from "@evabus/eventbus"
import { Executor } from "@evabus/scheduler"
import {
  type AnyTool,
  checkToolName,
  defineTool,
  type Equipment,
  type EquipmentContext,
  type TurnContext,
  untrusted,
} from "@evabus/session"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import { checkPrefix } from "../Extensions.ts"
import { Notes, type Namespace } from "./Notes.ts"

export interface MemoryOptions {
  /** What the model should keep here. */
  readonly description?: string | undefined
  /**
   * Who sees a note: the `user` that it was saved for, which is the default; everyone who talks to this `agent`; or, when
   * `shared`, every agent with a shared slot of this name. A function names the owner, or nobody to turn the slot off.
   * No scope reaches past the session's tenant. A name with `undefined` or `[object ` in it fails the turn, since strangers
   * could share that name.
   */
  readonly scope?: "user" | "agent" | "shared" | ((ctx: TurnContext) => Awaitable<string | undefined>) | undefined
  /** How much text is put before the model at each turn. Defaults to 4,000; false leaves only search. */
  readonly recallBytes?: number | false | undefined
  /** How long a note lasts from when it was last saved. Without it, for good. */
  readonly ttl?: DurationInput | undefined
}

export interface Memory extends MemoryOptions {
  readonly _tag: "Memory"
}

/** Notes that outlast a session. */
export const defineMemory = (options: MemoryOptions = {}): Memory => ({ ...options, _tag: "Memory" })

const DEFAULT_RECALL_BYTES = 4000
const MAX_NOTE_CHARACTERS = 2000
const MAX_RECALLED_NOTES = 100
const SEARCH_RESULT_NOTES = 10
const DAY_MILLIS = 86_400_000
const MAX_LIFE_DAYS = 36_500
const SWEEP_EVERY_MILLIS = 3_600_000

/** Every event has the same principal, so there the key stands for the user. Without a key there is no one to remember. */
const userOf = ({ principal, session }: TurnContext): string | undefined => {
  if (isAnonymous(principal)) return undefined
  return principal.id !== bus.id ? `user:${principal.id}` : session.key && `key:${session.key}`
}

/** What a missing value or an object becomes in a template string. Everyone who lacks the value would share that owner. */
const ACCIDENTAL_OWNER = /\bundefined\b|\[object |^null$/u

const parseOwner = (owner: unknown): string => {
  if (typeof owner !== "string")
    throw invalid(`It must give a string, or nothing. It gave a value of type ${typeof owner}.`)
  if (ACCIDENTAL_OWNER.test(owner)) throw invalid(`It gave ${quote(owner)}. Give nothing where the owner is not known.`)
  return parseKey(owner)
}

const shown = ({ id, text, savedAt }: Note): object => ({
  id,
  text,
  saved: new Date(savedAt).toISOString().slice(0, 10),
})

const withinBudget = (ranked: ReadonlyArray<Note>, bytes: number): Array<Note> => {
  const kept = new Map<string, Note>()
  for (const note of ranked) {
    const size = Buffer.byteLength(note.text)
    if (kept.has(note.id) || size > bytes || kept.size === MAX_RECALLED_NOTES) continue
    kept.set(note.id, note)
    bytes -= size
  }
  return [...kept.values()]
}

const memorySlot = (agent: string, slot: string, memory: Memory): Equipment => {
  checkPrefix(slot)
  checkToolName(`${slot}__search`)
  if (!Predicate.isTagged(memory, "Memory")) throw invalid("This is not a memory. Make one with defineMemory().")
  const {
    description,
    scope,
    recallBytes: budget,
    ttl: ttlMillis,
  } = parseFields("A memory", memory, {
    _tag: asGiven,
    description(text = "Lasting facts and preferences.") {
      oneOf("The type of description", typeof text, ["string"])
      return text
    },
    scope: (given = "user") =>
      typeof given === "function" ? given : oneOf("scope", given, ["user", "agent", "shared"]),
    recallBytes: (bytes = DEFAULT_RECALL_BYTES) => (bytes === false ? 0 : parseCount("recallBytes", bytes)),
    ttl: (ttl) => (ttl === undefined ? Infinity : parseMillis("ttl", ttl)),
  })

  // Both are set when the equipment opens.
  let run: Executor["Service"]["run"]
  let notes: Notes

  const namespaceOf = async (ctx: TurnContext): Promise<Namespace | undefined> => {
    if (typeof scope === "function") {
      try {
        const owner = await settled({ run }, scope(ctx), () => ctx.abortSignal)
        return owner ? [agent, slot, instanceKey(ctx.tenant, `scope:${parseOwner(owner)}`)] : undefined
      } catch (thrown) {
        const error = EvaError.from(thrown).toJSON()
        throw new EvaError({ ...error, message: `The scope of the memory ${quote(slot)} failed. ${error.message}` })
      }
    }
    const owner = scope === "user" ? userOf(ctx) : scope
    return owner ? [scope === "shared" ? "" : agent, slot, instanceKey(ctx.tenant, owner)] : undefined
  }

  const ownNamespace = async (ctx: TurnContext): Promise<Namespace> => {
    const namespace = await namespaceOf(ctx)
    if (namespace) return namespace
    throw invalid("There is nobody whose notes these would be.")
  }

  const tools: Record<string, AnyTool> = {
    [`${slot}__save`]: defineTool({
      description: `Save one note for later conversations. It must make sense by itself. What to keep: ${description}`,
      inputSchema: Schema.Struct({
        text: Schema.String.check(Schema.isPattern(/\S/u), Schema.isMaxLength(MAX_NOTE_CHARACTERS)),
        days: Schema.optionalKey(
          Schema.Int.check(Schema.isBetween({ minimum: 1, maximum: MAX_LIFE_DAYS })).annotate({
            description: "How long it stays true, if not for good.",
          }),
        ),
      }),
      idempotent: true,
      async execute({ text, days = Infinity }, ctx) {
        const life = Math.min(ttlMillis, days * DAY_MILLIS)
        return { id: await run(notes.save(await ownNamespace(ctx), text.trim(), life === Infinity ? undefined : life)) }
      },
    }),
    [`${slot}__search`]: defineTool({
      description: "Find saved notes by their words.",
      inputSchema: Schema.Struct({ query: Schema.String }),
      risk: "read",
      idempotent: true,
      execute: async ({ query }, ctx) =>
        (await run(notes.search(await ownNamespace(ctx), query, SEARCH_RESULT_NOTES))).map(shown),
    }),
    [`${slot}__forget`]: defineTool({
      description: "Delete a saved note that is wrong, or that you are asked to forget.",
      inputSchema: Schema.Struct({ id: Schema.String }),
      idempotent: true,
      execute: async ({ id }, ctx) => run(Effect.as(notes.delete(id, await ownNamespace(ctx)), "Forgotten.")),
    }),
  }

  const recall = async (
    namespace: Namespace,
    { text }: UserMessage,
    { decide }: EquipmentContext,
  ): Promise<string | undefined> => {
    // The log gets the notes' IDs and not their text, so a note that is deleted leaves no copy for each turn.
    const ids = await decide(`memory.${slot}`, async () => {
      const newest = await run(retryStorage(notes.newest(namespace, MAX_RECALLED_NOTES + 1)))
      const allFit = withinBudget(newest, budget).length === newest.length
      const matches = allFit ? [] : await run(retryStorage(notes.search(namespace, text, MAX_RECALLED_NOTES)))
      return withinBudget([...matches, ...newest], budget)
        .map(({ id }) => id)
        .join(" ")
    })
    if (ids === "") return undefined
    // In an order that does not depend on the message, the same notes make the same prompt, which caches can keep.
    const found = await run(retryStorage(notes.get(namespace, ids.split(" "))))
    const inOrder = found.toSorted((a, b) => a.savedAt - b.savedAt || (a.id < b.id ? -1 : 1))
    return untrusted(`Notes that you saved in "${slot}" follow.`, inOrder.map(shown))
  }
  const recalled = new WeakMap<UserMessage, string | undefined>()

  return {
    open: Effect.gen(function* () {
      run = (yield* Executor).run
      notes = yield* Notes.open
      const sweep = Effect.flatMap(retryStorage(notes.sweep()), (more) => Effect.sleep(more ? 0 : SWEEP_EVERY_MILLIS))
      yield* Effect.forkScoped(Effect.forever(sweep))
    }),
    tools: async (ctx) => ((await namespaceOf(ctx)) ? tools : {}),
    async instructions(ctx) {
      const namespace = budget > 0 && (await namespaceOf(ctx))
      if (!namespace) return undefined
      const message = ctx.state.turn!.inputs[0]!
      if (!recalled.has(message)) recalled.set(message, await recall(namespace, message, ctx))
      return recalled.get(message)
    },
  }
}

export const memories = (
  agent: string,
  slots: Readonly<Record<string, Memory>> | undefined,
  at: FindingsAt,
): Array<Equipment> =>
  members(at, "memory", slots, (memory, slot) => memorySlot(agent, slot, memory)).map(([, equipment]) => equipment)
