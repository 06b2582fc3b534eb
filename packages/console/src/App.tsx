import { HELD_NOTICE, renameNotice } from "@evabus/core"
import {
  Boxes,
  Clock,
  Compass,
  Inbox as InboxIcon,
  LogOut,
  MailWarning,
  MessagesSquare,
  Radio,
  Workflow,
} from "lucide-react"
import { type ReactNode, useEffect } from "react"
import { short } from "./Format.ts"
import { Badge, Empty, Problem } from "./Parts.tsx"
import { MAX_COUNTED_REQUESTS, PulseContext, total, usePulsePoll } from "./Pulse.ts"
import { go, href, useRoute } from "./Route.ts"
import { useSignOut } from "./SignIn.tsx"
import { ThemeButton } from "./Theme.tsx"
import { Actors } from "./views/Actors.tsx"
import { DeadLetters } from "./views/DeadLetters.tsx"
import { Events } from "./views/Events.tsx"
import { Inbox } from "./views/Inbox.tsx"
import { Overview } from "./views/Overview.tsx"
import { Sessions } from "./views/Sessions.tsx"
import { Timers } from "./views/Timers.tsx"
import { Trace } from "./views/Trace.tsx"

const menu = [
  { name: "overview", title: "Overview", icon: Workflow, View: Overview },
  { name: "events", title: "Events", icon: Radio, View: Events },
  { name: "sessions", title: "Sessions", icon: MessagesSquare, View: Sessions },
  { name: "inbox", title: "Inbox", icon: InboxIcon, View: Inbox },
  { name: "dead-letters", title: "Dead letters", icon: MailWarning, View: DeadLetters },
  { name: "actors", title: "Actors", icon: Boxes, View: Actors },
  { name: "timers", title: "Timers", icon: Clock, View: Timers },
]

const Lost = (): ReactNode => (
  <Empty icon={Compass} title="There is no such view">
    Choose one from the menu.
  </Empty>
)

const onKey = (event: KeyboardEvent): void => {
  const { key, target, metaKey, ctrlKey, altKey } = event
  const field = target instanceof HTMLElement && target.closest("input:not([type=checkbox]), textarea, select, dialog")
  if (field && key === "Escape") target.blur()
  if (field || metaKey || ctrlKey || altKey) return
  const item = /^\d$/u.test(key) ? menu[Number(key) - 1] : undefined
  if (item) go(item.name)
  const filter = key === "/" && document.querySelector<HTMLInputElement>("[data-filter]")
  if (!filter) return
  event.preventDefault()
  filter.focus()
}

export const App = (): ReactNode => {
  const { view } = useRoute()
  const { data: pulse, error } = usePulsePoll()
  const signOut = useSignOut()
  const current =
    view === "trace" ? { ...menu[1]!, title: "Trace", View: Trace } : menu.find(({ name }) => name === view)
  const View = current?.View ?? Lost
  const waiting = pulse?.waiting ?? 0
  const dead = pulse ? total(pulse, "deadLetters") : 0

  useEffect(() => {
    addEventListener("keydown", onKey)
    return () => removeEventListener("keydown", onKey)
  }, [])
  useEffect(() => {
    document.title = `${current?.title ?? "Not found"} · evabus`
  }, [current?.title])

  return (
    <div className="frame">
      <aside className="sidebar">
        <a className="brand" href={href("overview")}>
          <img src="icon.svg" alt="" width={26} height={26} /> evabus
        </a>
        <nav aria-label="Views">
          {menu.map(({ name, title, icon: Icon }, index) => (
            <a
              key={name}
              href={href(name)}
              aria-current={name === current?.name && "page"}
              aria-keyshortcuts={`${index + 1}`}
            >
              <Icon />
              <span className="grows">{title}</span>
              <kbd aria-hidden>{index + 1}</kbd>
              {name === "inbox" && waiting > 0 && (
                <Badge tone="warn">{waiting > MAX_COUNTED_REQUESTS ? `${MAX_COUNTED_REQUESTS}+` : waiting}</Badge>
              )}
              {name === "dead-letters" && dead > 0 && <Badge tone="bad">{short(dead)}</Badge>}
            </a>
          ))}
        </nav>
        <footer>
          <span className={`dot ${error ? "bad" : "good"}`} />
          <span className="grows" role="status" title={location.host}>
            {error ? "Reconnecting" : "Connected"}
          </span>
          <ThemeButton />
          <button className="quiet" onClick={() => signOut()} aria-label="Sign out" title="Sign out">
            <LogOut />
          </button>
        </footer>
      </aside>
      <main>
        <Problem error={error} />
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
            <View />
          </PulseContext>
        )}
      </main>
    </div>
  )
}
