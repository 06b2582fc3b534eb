import type { DatabaseSync } from "node:sqlite"
import { type Item, type Order, PRICES } from "../shared.ts"
import { transaction } from "./database.ts"
import { addToOutbox } from "./outbox.ts"

/** The orders in the app's database. Each change is stored together with the event that tells of it. */
export class Shop {
  readonly #database: DatabaseSync

  constructor(database: DatabaseSync) {
    this.#database = database
  }

  /** Newest first. */
  list(owner: string): Array<Order> {
    const select = "SELECT CAST(id AS TEXT) AS id, item, cents FROM orders WHERE owner = ? ORDER BY orders.id DESC"
    // The statement gives these fields.
    return this.#database.prepare(select).all(owner) as Array<Order>
  }

  place(owner: string, item: Item): Order {
    return transaction(this.#database, () => {
      const insert = this.#database.prepare("INSERT INTO orders (owner, item, cents) VALUES (?, ?, ?)")
      const id = String(insert.run(owner, item, PRICES[item]).lastInsertRowid)
      addToOutbox(this.#database, { topic: "/orders/placed", key: id, payload: { owner } })
      return { id, item, cents: PRICES[item] }
    })
  }

  /** Safe to repeat. It throws unless the order is `owner`'s. */
  refund(owner: string, id: string): Order {
    const order = this.list(owner).find((each) => each.id === id)
    if (!order) throw new Error(`You have no order ${id}.`)
    transaction(this.#database, () => {
      const { changes } = this.#database.prepare("UPDATE orders SET refunded = 1 WHERE id = ? AND NOT refunded").run(id)
      if (changes) addToOutbox(this.#database, { topic: "/orders/refunded", key: id, payload: {} })
    })
    return order
  }
}
