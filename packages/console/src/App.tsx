import { EvaError, HELD_NOTICE, renameNotice } from "@evabus/core"
import {
  Boxes,
  ChartColumn,
  Clock,
  Compass,
  Inbox as InboxIcon,
  MailWarning,
  MessagesSquare,
  Radio,
  Route,
  Search,
  Unplug,
  Workflow,
} from "lucide-react"
import { type ReactNode, useEffect } from "react"
import { useKeptScroll } from "./data/Kept.ts"
import { MAX_COUNTED_REQUESTS, PulseContext, total, usePulseAndConnection } from "./data/Pulse.ts"
import { short } from "./Format.ts"
import { Badge, Empty, Fallible, Problem } from "./parts/Parts.tsx"
import { go, href, useRoute, useVisit } from "./Route.ts"
import { StatusBar } from "./StatusBar.tsx"
import { Actors } from "./views/Actors.tsx"
import { Cost } from "./views/Cost.tsx"
import { DeadLetters } from "./views/DeadLetters.tsx"
import { Events } from "./views/Events.tsx"
import { Find } from "./views/Find.tsx"
import { Inbox } from "./views/Inbox.tsx"
import { Overview } from "./views/Overview.tsx"
import { focusRequest } from "./views/Request.tsx"
import { Runs } from "./views/Runs.tsx"
import { Sessions } from "./views/Sessions.tsx"
import { Timers } from "./views/Timers.tsx"
import { Trace } from "./views/Trace.tsx"

const menu = [
  { key: "f", name: "find", title: "Find", icon: Search, View: Find },
  { key: "1", name: "overview", title: "Overview", icon: Workflow, View: Overview },
  { key: "2", name: "events", title: "Events", icon: Radio, View: Events },
  { key: "3", name: "sessions", title: "Sessions", icon: MessagesSquare, View: Sessions },
  { key: "4", name: "inbox", title: "Inbox", icon: InboxIcon, View: Inbox },
  { key: "5", name: "dead-letters", title: "Dead letters", icon: MailWarning, View: DeadLetters },
  { key: "6", name: "actors", title: "Actors", icon: Boxes, View: Actors },
  { key: "7", name: "timers", title: "Timers", icon: Clock, View: Timers },
  { key: "8", name: "runs", title: "Runs", icon: Route, View: Runs },
  { key: "9", name: "cost", title: "Cost", icon: ChartColumn, View: Cost },
]

const Lost = (): ReactNode => (
  <Empty icon={Compass} title="There is no such view">
    Choose one from the menu.
  </Empty>
)

const focusMain = (): void => document.querySelector("main")!.focus({ preventScroll: true })

const onKey = (event: KeyboardEvent): void => {
  const { key, target, metaKey, ctrlKey, altKey } = event
  if (metaKey || ctrlKey || altKey || !(target instanceof Element) || target.closest("dialog")) return
  if (target.closest("input:not([type=checkbox]), textarea, select")) {
    if (key === "Escape") focusMain()
    return
  }
  const item = menu.find((each) => each.key === key)
  if (item) go(item.name)
  else if (key === "/") document.querySelector<HTMLElement>("search :is(input, select)")?.focus()
  else if (key === "a") focusRequest()
  else return
  event.preventDefault()
}

export const App = (): ReactNode => {
  const { view, query } = useRoute()
  const [pulse, connection] = usePulseAndConnection()
  const keepScroll = useKeptScroll(`main ${useVisit()}`)
  const current =
    view === "trace" ? { name: "events", title: "Trace", View: Trace } : menu.find(({ name }) => name === view)
  const View = current?.View ?? Lost
  const waiting = pulse?.waiting ?? 0
  const dead = pulse ? total(pulse, "deadLetters") : 0

  useEffect(() => {
    addEventListener("keydown", onKey)
    return () => removeEventListener("keydown", onKey)
  }, [])
  useEffect(() => {
    document.title = `${current?.title ?? "Not found"} · evabus`
    // Tab then goes on in the view, and not through the menu.
    if (!document.activeElement?.closest("main")) focusMain()
  }, [current?.title, query["id"]])

  return (
    <div className="frame">
      <aside className="sidebar">
        <button className="skip" onClick={focusMain}>
          Skip to the view
        </button>
        <a className="brand" href={href("overview")}>
          <img src="icon.svg" alt="" width={26} height={26} /> evabus
        </a>
        <nav aria-label="Views">
          {menu.map(({ key, name, title, icon: Icon }) => (
            <a key={name} href={href(name)} aria-current={name === current?.name && "page"} aria-keyshortcuts={key}>
              <Icon />
              <span className="grows">{title}</span>
              <kbd aria-hidden>{key}</kbd>
              {name === "inbox" && waiting > 0 && (
                <Badge tone="warn">{waiting > MAX_COUNTED_REQUESTS ? `${MAX_COUNTED_REQUESTS}+` : waiting}</Badge>
              )}
              {name === "dead-letters" && dead > 0 && <Badge tone="bad">{short(dead)}</Badge>}
            </a>
          ))}
        </nav>
      </aside>
      <main ref={keepScroll} tabIndex={-1} className={pulse?.isLive === false ? "stale" : undefined}>
        {!pulse && connection.state === "lost" && (
          <Empty icon={Unplug} title="The daemon does not answer">
            {connection.error?.message} This page keeps trying.
          </Empty>
        )}
        {pulse?.status.held && <p className="notice bad">{HELD_NOTICE}</p>}
        {pulse?.status.subscriptions.map(
          ({ name, renamedFrom }) =>
            renamedFrom && (
              <p key={name} className="notice warn">
                {renameNotice(name, renamedFrom)}
              </p>
            ),
        )}
        {pulse && (
          <PulseContext value={pulse}>
            <Fallible key={view} instead={(error) => <Problem error={EvaError.from(error)} />}>
              <View />
            </Fallible>
          </PulseContext>
        )}
      </main>
      <StatusBar connection={connection} />
    </div>
  )
}
