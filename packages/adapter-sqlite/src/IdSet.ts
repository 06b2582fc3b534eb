import { DatabaseSync } from "node:sqlite"

/** A set of IDs that spills into a temporary file, so that memory does not follow its size. */
export class IdSet implements Disposable {
  readonly #scratch = new DatabaseSync("")
  readonly #insert
  readonly #select

  constructor() {
    this.#scratch.exec(
      "PRAGMA journal_mode = OFF; CREATE TABLE ids (id TEXT, sender TEXT, PRIMARY KEY (id, sender)) WITHOUT ROWID; BEGIN",
    )
    this.#insert = this.#scratch.prepare("INSERT OR IGNORE INTO ids VALUES (?, ?)")
    this.#select = this.#scratch.prepare("SELECT sender FROM ids WHERE id = ?")
  }

  add(id: string, sender: string): void {
    this.#insert.run(id, sender)
  }

  sendersOf(id: string): Array<string> {
    return this.#select.all(id).map(({ sender }) => String(sender))
  }

  [Symbol.dispose](): void {
    this.#scratch.close()
  }
}
