// The page of browser.system.test.ts: twenty counters and twenty sessions on one client.
import { createElement as h, type ReactNode, StrictMode } from "react"
import { createRoot } from "react-dom/client"
import { createClient } from "../src/index.ts"
import { useActorState, useConnection, useRun, useSession } from "../src/react.ts"

// The tests are compiled without the types of a browser.
declare const document: { getElementById(id: string): Parameters<typeof createRoot>[0] }

const client = createClient({ url: "/" })
const sessions = await Promise.all(Array.from({ length: 20 }, () => client.sessions.create()))

const Row = ({ index, id }: { readonly index: number; readonly id: string }): ReactNode => {
  const { state } = useActorState<{ count: number }>(client, "counter", `k${index}`)
  const { state: session, lastTurn } = useSession(client, id)
  return h("li", null, `${state?.count} ${session.turn ? "working" : (lastTurn?.stopReason ?? "idle")}`)
}

const sendAll = (): void => sessions.forEach((session) => void session.send("Hi").then(() => {}))

const App = (): ReactNode =>
  h(
    "main",
    null,
    h("output", null, useConnection(client).status),
    h("p", null, useRun<string>(client, "pay:1").run),
    h("button", { onClick: sendAll }, "Send"),
    h("ul", null, ...sessions.map(({ id }, index) => h(Row, { id, index }))),
  )

createRoot(document.getElementById("app")).render(h(StrictMode, null, h(App)))
