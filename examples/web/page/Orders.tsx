import { useActorState } from "evabus/react"
import { type ReactNode, useState } from "react"
import { type Order, PRICES, STAGES, type Tracking } from "../shared.ts"
import { call, client, dollars } from "./api.ts"

// However many of these there are, they share one connection.
const OrderRow = ({ id, item, cents }: Order): ReactNode => {
  const { state } = useActorState<Tracking>(client, "order", id)
  const stage = state?.stages.at(-1)
  return (
    <li aria-label={`Order ${id}`} className={stage}>
      <span>
        <span className="quiet">#{id}</span> {item}, {dollars(cents)}
      </span>
      <strong>{stage ?? "…"}</strong>
      <progress max={STAGES.length} value={STAGES.filter((each) => state?.stages.includes(each)).length} />
    </li>
  )
}

export const Orders = ({ initial }: { readonly initial: Array<Order> }): ReactNode => {
  const [orders, setOrders] = useState(initial)
  const [error, setError] = useState<Error>()
  const buy = (item: string): void => {
    setError(undefined)
    call<Order>("orders", { item }).then((order) => setOrders((older) => [order, ...older]), setError)
  }
  return (
    <section className="card orders">
      <h2>Your orders</h2>
      <div className="row">
        {Object.entries(PRICES).map(([item, cents]) => (
          <button key={item} onClick={() => buy(item)}>
            {item} <span className="quiet">{dollars(cents)}</span>
          </button>
        ))}
      </div>
      {error && <p role="alert">{error.message}</p>}
      {orders.length === 0 && <p className="quiet">You have none yet. Choose something above.</p>}
      <ul>
        {orders.map((order) => (
          <OrderRow key={order.id} {...order} />
        ))}
      </ul>
    </section>
  )
}
