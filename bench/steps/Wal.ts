// Reads the write-ahead log of SQLite, since the store itself is locked while evabus runs.
import { readFileSync } from "node:fs"

const HEADER = { bytes: 32, pageSizeAt: 8, saltAt: 16 }
const FRAME_HEADER = { bytes: 24, pagesAfterCommitAt: 4, saltAt: 8 }

/** The log's salt, which changes whenever SQLite starts the file over, and its commits since then. */
const readWal = (path: string): { salt: bigint; commits: number } => {
  const wal = readFileSync(path)
  const salt = wal.readBigUInt64BE(HEADER.saltAt)
  const frameBytes = FRAME_HEADER.bytes + wal.readUInt32BE(HEADER.pageSizeAt)
  let commits = 0
  for (let frame = HEADER.bytes; frame + frameBytes <= wal.length; frame += frameBytes) {
    if (wal.readBigUInt64BE(frame + FRAME_HEADER.saltAt) !== salt) break
    if (wal.readUInt32BE(frame + FRAME_HEADER.pagesAfterCommitAt) > 0) commits++
  }
  return { salt, commits }
}

/** The commits that reach the log at `path` during `work`; undefined if SQLite started the file over meanwhile. */
export const commitsDuring = async (path: string, work: () => Promise<void>): Promise<number | undefined> => {
  const before = readWal(path)
  await work()
  const after = readWal(path)
  return after.salt === before.salt ? after.commits - before.commits : undefined
}
