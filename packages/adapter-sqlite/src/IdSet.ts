import { DatabaseSync } from "node:sqlite"

/** A set of IDs that spills into a temporary file, so that memory does not follow its size. */
export class IdSet implements Disposable {
  readonly #scratch = new DatabaseSync("")
  readonly #insert
  readonly #select

  constructor() {
    this.#scratch.exec("PRAGMA journal_mode = OFF; CREATE TABLE ids (id TEXT PRIMARY KEY) WITHOUT ROWID; BEGIN")
    this.#insert = this.#scratch.prepare("INSERT OR IGNORE INTO ids VALUES (?)")
    this.#select = this.#scratch.prepare("SELECT 1 FROM ids WHERE id = ?")
  }

  add(id: string): void {
    this.#insert.run(id)
  }

  has(id: string): boolean {
    return this.#select.get(id) !== undefined
  }

  [Symbol.dispose](): void {
    this.#scratch.close()
  }
}
