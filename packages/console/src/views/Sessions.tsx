import type { SessionStatus } from "@evabus/core"
import { Bot, CornerDownRight, MessagesSquare, Plus } from "lucide-react"
import { type ReactNode, useState } from "react"
import { useAction, usePoll } from "../Data.ts"
import { count, short } from "../Format.ts"
import { Choice, Empty, Header, Pager, Problem, When } from "../Parts.tsx"
import { parents, usePulse } from "../Pulse.ts"
import { go, href, useRoute } from "../Route.ts"
import { Chat, Status } from "./Chat.tsx"

const PAGE_SESSIONS = 50
const statuses: ReadonlyArray<SessionStatus> = ["running", "parked", "idle", "completed"]

export const Sessions = (): ReactNode => {
  const { query } = useRoute()
  const { id, agent, after } = query
  const status = statuses.find((each) => each === query["status"])
  const { info } = usePulse()
  const agents = info.actors.flatMap(({ kind, name }) => (kind === "agent" ? [name] : []))
  const [chosen, choose] = useState<string>()
  const subagents = parents(info)
  const partners = agents.filter((name) => !subagents.has(name))
  const partner = chosen ?? partners.find((name) => name === agent) ?? partners[0]
  const { data, error } = usePoll(
    (eva) => eva.sessions.list({ agent, status, after, limit: PAGE_SESSIONS }),
    [agent, status, after],
  )
  const creating = useAction()
  const create = (): void =>
    creating.run(async (eva) => go("sessions", { id: (await eva.sessions.create({ agent: partner })).id }))

  return (
    <>
      <Header title="Sessions" about="Conversations with your agents, newest first.">
        {partners.length > 1 && (
          <Choice label="Agent to talk to" options={partners} value={partner} onChange={choose} />
        )}
        <button className="primary" disabled={!partner || creating.busy} onClick={create}>
          <Plus /> New session
        </button>
      </Header>
      <Problem error={error ?? creating.error} />
      <div className="split">
        <section className="card picker">
          <div className="row">
            <Choice
              label="Agent"
              any="All agents"
              options={agents}
              value={agent}
              onChange={(agent) => go("sessions", { id, agent, status })}
            />
            <Choice
              label="Status"
              any="Any status"
              options={statuses}
              value={status}
              onChange={(status) => go("sessions", { id, agent, status })}
            />
          </div>
          <nav aria-label="Sessions">
            {data?.items.map((session) => (
              <a
                key={session.sessionId}
                href={href("sessions", { ...query, id: session.sessionId })}
                aria-current={session.sessionId === id}
              >
                <span className="row">
                  {session.parent && <CornerDownRight aria-label="Subagent" />}
                  <strong className="grows">
                    {session.agent}{" "}
                    <span className="faint">{[session.tenant, session.key].filter(Boolean).join(" · ")}</span>
                  </strong>
                  <Status of={session.status} />
                </span>
                <span className="faint">
                  {count(session.turns, "turn")} · {short(session.tokens)} tokens · <When time={session.updatedAt} />
                </span>
              </a>
            ))}
            {data?.items.length === 0 && <p className="faint">No sessions{agent || status ? " match" : " yet"}.</p>}
            <Pager next={data?.next} />
          </nav>
        </section>
        {id ? (
          <Chat key={id} sessionId={id} />
        ) : (
          <section className="card list">
            {agents.length > 0 ? (
              <Empty icon={MessagesSquare} title="Choose a session">
                Or start a new one, to talk to {partner}.
              </Empty>
            ) : (
              <Empty icon={Bot} title="No agents yet">
                An agent is a folder with one file: <code>agents/support/instructions.md</code>.
              </Empty>
            )}
          </section>
        )}
      </div>
    </>
  )
}
