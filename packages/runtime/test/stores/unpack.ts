import { readFileSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { gunzipSync } from "node:zlib"
import { folder } from "../helpers.ts"

/** A data folder with the store that is kept for `format`. */
export const unpack = (format: number | string): string => {
  const data = folder()
  writeFileSync(join(data, "eva.db"), gunzipSync(readFileSync(join(import.meta.dirname, `format-${format}.db.gz`))))
  return data
}
