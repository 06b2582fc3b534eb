import { covers, type EvaError, type TopicPattern } from "@evabus/core"
import type { Entry, Log, Page } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Semaphore from "effect/Semaphore"
import { crc32 } from "node:zlib"
import { type Condition, meets, patternIn, shapeIn, Shapes, tokenOf } from "./Conditions.ts"

/** How many events a search reads at a time. */
const PAGE_EVENTS = 64
const BLOCK_EVENTS = 4096
/** These take 8 MB. */
const MAX_BLOCKS = 512

/** Never 0, which stands for an event without a token. */
const hashOf = (token: string): number => crc32(token) | 1

const emptyPage = (through: number): Effect.Effect<Page> => Effect.succeed({ entries: [], through })

/** What the events of one stretch of the log have for one shape of condition. */
interface Block {
  /** It begins just past this `seq`. */
  readonly after: number
  /** The hash of each event's token. */
  readonly hashes: Int32Array
  /** How far the log has been read into it. */
  through: number
  readonly filling: Semaphore.Semaphore
}

/**
 * Finds the stored events that meet a condition. Only keys have an index, and if each of many waits without one scanned
 * the log, that would take quadratic time. So a scan leaves its events' tokens in memory for other waits of the same shape.
 */
export class PastMatches {
  readonly #log: Log
  /** The one that was used longest ago comes first. */
  readonly #blocks = new Map<string, Block>()

  constructor(log: Log) {
    this.#log = log
  }

  /** The next page past `after`. It may be empty and still not reach the head. */
  page(condition: Condition, after: number): Effect.Effect<Page, EvaError> {
    return Effect.suspend(() => {
      const { head } = this.#log.writer
      if (condition.key || head - after <= PAGE_EVENTS) return this.#read(condition, after)
      const token = tokenOf(condition)
      const [shape, hash] = [shapeIn(token), hashOf(token)]
      // Waits that differ only in their topics share a scan too, unless that would parse the payloads of other topics.
      const pattern = condition.where ? condition.pattern : patternIn(shape)
      let through = after
      while (through < head) {
        const block = this.#blockAt(through, pattern + shape)
        // The block is searched as soon as it is filled. By the next page, other scans may have pushed it out.
        if (block.through <= through)
          return Effect.flatMap(
            this.#fill(block, through, pattern, shape, condition.where !== undefined),
            () => this.#readIn(block, hash, condition, through) ?? emptyPage(block.through),
          )
        const page = this.#readIn(block, hash, condition, through)
        if (page) return page
        through = block.through
      }
      return emptyPage(through)
    })
  }

  /** Undefined if the block has no event with this hash past `after`. */
  #readIn(block: Block, hash: number, condition: Condition, after: number): Effect.Effect<Page, EvaError> | undefined {
    const first = block.hashes.indexOf(hash, after - block.after)
    if (first === -1) return undefined
    return this.#read(condition, block.after + first, block.after + block.hashes.lastIndexOf(hash) + 1)
  }

  #read(condition: Condition, after: number, upTo?: number): Effect.Effect<Page, EvaError> {
    const { pattern, key, tenant } = condition
    const filter = {
      key: key || undefined,
      tenant: tenant ?? undefined,
      within: { patterns: [pattern] },
      where: (entry: Entry) => meets(entry, { pattern, key, tenant }),
      upTo,
    }
    return Effect.map(this.#log.reader.page(after, filter, PAGE_EVENTS), ({ entries, through }) => ({
      entries: entries.filter((entry) => meets(entry, condition)),
      through,
    }))
  }

  /** The block that holds the event just past `seq`. */
  #blockAt(seq: number, scan: string): Block {
    const after = seq - (seq % BLOCK_EVENTS)
    const id = after + scan
    const block = this.#blocks.get(id) ?? {
      after,
      hashes: new Int32Array(BLOCK_EVENTS),
      through: after,
      filling: Semaphore.makeUnsafe(1),
    }
    this.#blocks.delete(id)
    this.#blocks.set(id, block)
    if (this.#blocks.size > MAX_BLOCKS) this.#blocks.delete(this.#blocks.keys().next().value!)
    return block
  }

  /** Reads the log into a block until that is past `seq`. */
  readonly #fill = Effect.fnUntraced(
    { self: this },
    function* (block: Block, seq: number, pattern: TopicPattern, shape: string, needsPayload: boolean) {
      const shapes = new Shapes()
      shapes.add(shape)
      const upTo = block.after + BLOCK_EVENTS
      const seen: Array<Entry> = []
      const where = (entry: Entry): boolean =>
        covers(pattern, entry.topic) && (needsPayload || (seen.push(entry), false))
      while (block.through <= seq) {
        const { entries, through } = yield* this.#log.reader.page(block.through, {
          within: { patterns: [pattern] },
          where,
          upTo,
        })
        for (const entry of [...entries, ...seen.splice(0)])
          for (const token of shapes.tokensOf(entry)) block.hashes[entry.seq - block.after - 1] = hashOf(token)
        block.through = through
      }
      // Keeps a long search from starving the writer.
      yield* Effect.yieldNow
    },
    (filling, block) => block.filling.withPermit(filling),
  )
}
