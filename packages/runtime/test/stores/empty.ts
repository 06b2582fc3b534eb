// Making the tables is a third of a short test's time, so a test that does not look at its data folder starts from a copy.
import { STORE_FILE } from "@evabus/adapter-sqlite"
import { mkdtempDisposableSync, readFileSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { DatabaseSync } from "node:sqlite"
import { createRuntime } from "../../src/index.ts"

const makeEmptyStore = async (): Promise<Buffer> => {
  using data = mkdtempDisposableSync(join(tmpdir(), "evabus-"))
  await (await createRuntime({ data: data.path, logLevel: "none" })).close()
  const file = join(data.path, STORE_FILE)
  const store = new DatabaseSync(file)
  // The next start is then the first generation. Closing moves the WAL into the file.
  store.exec("DELETE FROM generations")
  store.close()
  return readFileSync(file)
}

const emptyStore = await makeEmptyStore()

/** Puts a store with its tables and no events in `folder`, and gives `folder`. */
export const withEmptyStore = (folder: string): string => {
  writeFileSync(join(folder, STORE_FILE), emptyStore, { mode: 0o600 })
  return folder
}
