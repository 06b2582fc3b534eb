import * as Fs from "node:fs/promises"
import { join } from "node:path"

/** A link in the data folder to the draft of the backup that is under way, which may be anywhere. */
const BACKUP_LINK = "backup-draft"

/** Notes a backup's draft until the result is disposed of, so that a start after a kill finds it. */
export const noteDraft = async (data: string, draft: string): Promise<AsyncDisposable> => {
  const link = join(data, BACKUP_LINK)
  // A backup to another disk must work when this one is full.
  await Fs.symlink(draft, link).catch(() => {})
  return { [Symbol.asyncDispose]: () => Fs.rm(link, { force: true }) }
}

/** Deletes the copies of the store that a backup, a restore or a deep check left when it was killed. */
export const removeDrafts = async (data: string): Promise<void> => {
  const remove = (path: string): Promise<void> => Fs.rm(path, { recursive: true, force: true })
  const draft = await Fs.readlink(join(data, BACKUP_LINK)).catch(() => "")
  if (/\.partial-\w{6}$/u.test(draft)) await remove(draft)
  for (const name of await Fs.readdir(data))
    if (name === BACKUP_LINK || /^(?:doctor|restoring)-\w{6}$/u.test(name)) await remove(join(data, name))
}
