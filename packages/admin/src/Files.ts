import * as Predicate from "effect/Predicate"
import { createHash } from "node:crypto"
import { createReadStream, type Stats } from "node:fs"
import * as Fs from "node:fs/promises"
import { join } from "node:path"

const READ_BYTES = 1024 * 1024

/** A tool may delete a file between the listing and the read. */
const unlessGone = <A>(work: Promise<A>): Promise<A | undefined> =>
  work.catch((error: unknown) =>
    Predicate.hasProperty(error, "code") && error.code === "ENOENT" ? undefined : Promise.reject(error),
  )

/** Visits `name` under `root` and all beneath it, a folder before its entries, and follows no link. */
const walk = async (
  root: string,
  name: string,
  visit: (name: string, stats: Stats) => Promise<unknown>,
): Promise<void> => {
  const stats = await unlessGone(Fs.lstat(join(root, name)))
  if (!stats) return
  await unlessGone(visit(name, stats))
  if (!stats.isDirectory()) return
  for (const entry of (await unlessGone(Fs.readdir(join(root, name)))) ?? []) await walk(root, join(name, entry), visit)
}

/** Copies files, folders and links as they are, while they may change. `from` itself may be a link to a mount. */
export const copyTree = async (from: string, to: string): Promise<void> => {
  const root = await unlessGone(Fs.realpath(from))
  if (root === undefined) return
  await walk(root, "", async (name, stats) => {
    const [source, copy] = [join(root, name), join(to, name)]
    if (stats.isDirectory()) await Fs.mkdir(copy, { mode: stats.mode | 0o700 })
    else if (stats.isSymbolicLink()) await Fs.symlink(await Fs.readlink(source), copy)
    else if (stats.isFile()) await Fs.copyFile(source, copy)
  })
}

export const sync = async (path: string): Promise<void> => {
  await using handle = await Fs.open(path)
  await handle.sync()
}

export interface Inventory {
  /** By relative path: a file's SHA-256, or where a link leads. */
  readonly digests: Map<string, string>
  bytes: number
}

/** Reads all that `names` hold under `root`. With `sync`, it is all on disk afterwards. */
export const takeInventory = async (
  root: string,
  names: ReadonlyArray<string>,
  options: { readonly sync: boolean },
): Promise<Inventory> => {
  const inventory: Inventory = { digests: new Map(), bytes: 0 }
  const visit = async (name: string, stats: Stats): Promise<void> => {
    const path = join(root, name)
    if (stats.isSymbolicLink()) return void inventory.digests.set(name, `link to ${await Fs.readlink(path)}`)
    if (options.sync) await sync(path)
    if (!stats.isFile()) return
    const hash = createHash("sha256")
    for await (const chunk of createReadStream(path, { highWaterMark: READ_BYTES })) hash.update(chunk)
    inventory.digests.set(name, hash.digest("hex"))
    inventory.bytes += stats.size
  }
  for (const name of names) await walk(root, name, visit)
  return inventory
}
