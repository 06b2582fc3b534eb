import { readFile } from "node:fs/promises"

/** A file of the console's last build. The library's build replaces this module by one that holds them all. */
export const readBuilt = (name: string): Promise<Uint8Array> =>
  readFile(new URL(`../../../../dist/console/${name}`, import.meta.url))
