// The layout of a write-ahead log is in https://sqlite.org/fileformat.html#the_write_ahead_log
export const WAL_HEADER_BYTES = 32
export const FRAME_HEADER_BYTES = 24
/** With its lowest bit set, checksums read words as big-endian. */
const MAGIC = 0x377f0682

/** What SQLite would recover from a WAL. */
export interface Recovery {
  readonly pageBytes: number
  /** The store's size in pages at the last commit; 0 if there is no commit. */
  readonly storePages: number
  readonly pages: ReadonlySet<number>
}

/** Undefined if the WAL is broken before commits that were acknowledged, which SQLite would drop without an error. */
export const recover = (wal: Buffer): Recovery | undefined => {
  const pages = new Set<number>()
  // The header is synced before the first frame is written.
  if (wal.length <= WAL_HEADER_BYTES) return { pageBytes: 0, storePages: 0, pages }
  const view = new DataView(wal.buffer, wal.byteOffset, wal.length)
  const [magic, pageBytes] = [view.getUint32(0), view.getUint32(8)]
  let [low, high] = [0, 0]
  const add = (from: number, to: number): void => {
    for (let at = from; at < to; at += 8) {
      low = (low + view.getUint32(at, magic === MAGIC) + high) >>> 0
      high = (high + view.getUint32(at + 4, magic === MAGIC) + low) >>> 0
    }
  }
  const matches = (at: number): boolean => low === view.getUint32(at) && high === view.getUint32(at + 4)
  add(0, 24)
  if ((magic & ~1) !== MAGIC || !matches(24)) return undefined

  let [storePages, isBroken, commitsPastBreak] = [0, false, 0]
  const frameBytes = FRAME_HEADER_BYTES + pageBytes
  for (let at = WAL_HEADER_BYTES; at + frameBytes <= wal.length; at += frameBytes) {
    // A frame with another salt is left from before the last checkpoint.
    const isCurrent = view.getBigUint64(at + 8) === view.getBigUint64(16)
    const sizeAtCommit = view.getUint32(at + 4)
    if (!isBroken) {
      add(at, at + 8)
      add(at + FRAME_HEADER_BYTES, at + frameBytes)
      isBroken = !isCurrent || !matches(at + 16)
    }
    if (!isBroken) {
      pages.add(view.getUint32(at))
      storePages = sizeAtCommit || storePages
    } else if (isCurrent && sizeAtCommit > 0) commitsPastBreak++
  }
  // A power cut can tear the last commit, whose last frame may also have been written twice to fill a sector.
  return commitsPastBreak > 2 ? undefined : { pageBytes, storePages, pages }
}
