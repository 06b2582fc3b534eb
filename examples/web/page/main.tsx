import { useConnection } from "evabus/react"
import { type ReactNode, StrictMode, type SubmitEvent, useState } from "react"
import { createRoot } from "react-dom/client"
import type { Order } from "../shared.ts"
import { call, client } from "./api.ts"
import { Orders } from "./Orders.tsx"
import { Support } from "./Support.tsx"

interface Home {
  readonly name: string
  readonly orders: Array<Order>
  readonly lastChat?: string
}

const reload = (): void => location.reload()

const SignIn = (): ReactNode => {
  const [error, setError] = useState<Error>()
  const submit = (event: SubmitEvent<HTMLFormElement>): void => {
    event.preventDefault()
    call("sign-in", Object.fromEntries(new FormData(event.currentTarget))).then(reload, setError)
  }
  return (
    <form className="card sign-in" onSubmit={submit}>
      <h1>Tea shop</h1>
      <p className="quiet">A new name makes a new account.</p>
      <label>
        Name <input name="name" autoComplete="username" autoCapitalize="none" required autoFocus />
      </label>
      <label>
        Password <input name="password" type="password" autoComplete="current-password" required />
      </label>
      {error && <p role="alert">{error.message}</p>}
      <button className="primary">Sign in</button>
    </form>
  )
}

const CONNECTION = { idle: "", connecting: "", open: "Live", reconnecting: "Reconnecting…", failed: "Signed out" }

const Shop = ({ name, orders, lastChat }: Home): ReactNode => {
  const { status } = useConnection(client)
  return (
    <>
      <header>
        <h1>Tea shop</h1>
        <output className={status}>{CONNECTION[status]}</output>
        <span>{name}</span>
        <button onClick={() => void call("sign-out", {}).then(reload)}>Sign out</button>
      </header>
      <main>
        <Orders initial={orders} />
        <Support lastChat={lastChat} />
      </main>
    </>
  )
}

const home = await call<Home | null>("home")
createRoot(document.getElementById("app")!).render(<StrictMode>{home ? <Shop {...home} /> : <SignIn />}</StrictMode>)
