import { closeSync, existsSync, openSync } from "node:fs"
import { join } from "node:path"
import { DatabaseSync } from "node:sqlite"

const LOCK_FILE = "eva.lock"

/**
 * Keeps other runtimes out of `folder` until the result is closed, or throws SQLite's BUSY. The lock is on an empty file
 * of its own, so that readers can open the store. The operating system frees it the moment that the process dies.
 */
export const lockFolder = (folder: string): DatabaseSync => {
  const path = join(folder, LOCK_FILE)
  // Only a new file is opened here: closing any handle on it would drop a lock that this process holds.
  if (!existsSync(path)) closeSync(openSync(path, "a", 0o600))
  const lock = new DatabaseSync(path)
  try {
    lock.exec("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE")
    return lock
  } catch (error) {
    lock.close()
    throw error
  }
}
