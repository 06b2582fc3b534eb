import { History, LogOut } from "lucide-react"
import type { ReactNode } from "react"
import { type Result, useResults } from "./data/Actions.ts"
import { forgetAll, keep, useKept } from "./data/Kept.ts"
import type { Connection } from "./data/Pulse.ts"
import { clock } from "./Format.ts"
import { outcomeTones, Verdict } from "./parts/Buttons.tsx"
import { Badge } from "./parts/Parts.tsx"
import { useSignOut } from "./SignIn.tsx"
import { ThemeButton } from "./Theme.tsx"

const SEEN = "results seen"

const isTrouble = ({ state }: Result): boolean => state === "failed" || state === "unknown"

const describe = (connection: Connection): string => {
  if (connection.state !== "lost") return connection.state === "connected" ? "Connected" : "Connecting"
  const { answeredAt } = connection
  return answeredAt === undefined ? "No answer from the daemon" : `No answer since ${clock(answeredAt)}`
}

/** The connection, and what has become of this tab's actions. It is always there, so that it never moves a view. */
export const StatusBar = ({ connection }: { connection: Connection }): ReactNode => {
  const results = useResults().filter((result) => !result.isQuiet || isTrouble(result))
  const seen = useKept<ReadonlyArray<string>>(SEEN) ?? []
  const troubles = results.filter(isTrouble).map(({ id, time }) => `${id} ${time}`)
  const unseen = troubles.filter((each) => !seen.includes(each)).length
  const [latest] = results
  const signOut = useSignOut()
  return (
    <footer className={`status ${connection.state}`}>
      <span
        className="row link"
        role="status"
        title={connection.state === "lost" ? connection.error?.message : undefined}
      >
        <span className="dot" />
        {describe(connection)}
      </span>
      <span className={`grows latest ${(latest && outcomeTones[latest.state]) ?? ""}`} aria-live="polite">
        {latest && `${latest.title}: ${latest.text}`}
      </span>
      <button className="quiet" popoverTarget="results" aria-label="Results" title="The results of your actions">
        <History /> {unseen > 0 && <Badge tone="bad">{unseen}</Badge>}
      </button>
      <ThemeButton />
      <button className="quiet" onClick={() => (forgetAll(), signOut())} aria-label="Sign out" title="Sign out">
        <LogOut />
      </button>
      <section id="results" className="card" popover="auto" aria-label="Results" onToggle={() => keep(SEEN, troubles)}>
        <h2 className="heading">Results of your actions</h2>
        {results.length === 0 && <p className="loading">You have changed nothing from this tab.</p>}
        <ol>
          {results.map((result) => (
            <li key={result.id}>
              <span className="row">
                <strong className="grows">{result.title}</strong>
                <time className="faint">{clock(result.time)}</time>
              </span>
              <Verdict of={result} />
            </li>
          ))}
        </ol>
      </section>
    </footer>
  )
}
