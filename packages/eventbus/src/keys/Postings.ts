// The index finds events by name. An event's names are its key, its correlation ID and its tenant's. A posting says that the event at
// some offset in a run has a name with some hash. It is one 48-bit number, so postings sort by hash and then by offset.
// All of this file is part of the store's format.
import { instanceKey } from "@evabus/core"
import * as Context from "effect/Context"

/** How many offsets a posting can hold. */
export const OFFSETS: number = 2 ** 16
const POSTING_BYTES = 6
/** Six bytes are eight characters of base64, so a block can be cut between any two postings. */
const POSTING_CHARACTERS = 8

export interface Layout {
  /** Run `n` covers the events just past `n * runEvents`. At most `OFFSETS`. */
  readonly runEvents: number
  /** How many postings one row holds. By default four rows fill a page of SQLite's. */
  readonly blockPostings: number
}

/** Tests make it small, to reach several runs with few events. A store must be opened with the same layout every time. */
export const IndexLayout: Context.Reference<Layout> = Context.Reference("evabus/IndexLayout", {
  defaultValue: () => ({ runEvents: OFFSETS, blockPostings: 120 }),
})

/** The name that all of a tenant's events have. */
export const nameOfTenant = (tenant: string | undefined): string | undefined =>
  tenant === undefined ? undefined : instanceKey(tenant, "")

/** FNV-1a over UTF-16 code units. It is 0 only for no name. */
export const hashOf = (name: string | null | undefined): number => {
  if (name === undefined || name === null) return 0
  let hash = 0x81_1c_9d_c5
  for (let index = 0; index < name.length; index++) hash = Math.imul(hash ^ name.charCodeAt(index), 0x01_00_01_93)
  return hash >>> 0 || 1
}

export const postingOf = (hash: number, offset: number): number => hash * OFFSETS + offset

/** As text, which both databases and every copy of a store treat alike. */
export const encodeBlock = (postings: ArrayLike<number>): string => {
  const bytes = Buffer.allocUnsafe(postings.length * POSTING_BYTES)
  for (let index = 0; index < postings.length; index++)
    bytes.writeUIntBE(postings[index]!, index * POSTING_BYTES, POSTING_BYTES)
  return bytes.toString("base64")
}

export const decodeBlock = (text: string): Array<number> => {
  const bytes = Buffer.from(text, "base64")
  const postings: Array<number> = []
  for (let at = 0; at < bytes.length; at += POSTING_BYTES) postings.push(bytes.readUIntBE(at, POSTING_BYTES))
  return postings
}

/** The last posting of a block that is not empty. */
export const highestOf = (block: string): number => decodeBlock(block.slice(-POSTING_CHARACTERS))[0]!

/** `block` without `posting`. Cutting the text is several times faster than decoding and encoding it. */
export const without = (block: string, posting: number): string => {
  const text = encodeBlock([posting])
  let at = block.indexOf(text)
  while (at !== -1 && at % POSTING_CHARACTERS !== 0) at = block.indexOf(text, at + 1)
  return at === -1 ? block : block.slice(0, at) + block.slice(at + POSTING_CHARACTERS)
}
