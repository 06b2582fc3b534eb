import { type SessionStatus, visible } from "@evabus/core"
import { Bot, CornerDownRight, MessagesSquare, Plus } from "lucide-react"
import { type ReactNode, useState } from "react"
import { useAction } from "../data/Actions.ts"
import { namesOf, parents, usePulse } from "../data/Pulse.ts"
import { count, short, usd } from "../Format.ts"
import { ActionButton } from "../parts/Buttons.tsx"
import { Choice, Filters, KEY, TENANT } from "../parts/Filters.tsx"
import { List } from "../parts/List.tsx"
import { Empty, Header, State, When } from "../parts/Parts.tsx"
import { Picker, Picks } from "../parts/Picker.tsx"
import { go, href, useRoute } from "../Route.ts"
import { Chat } from "./Chat.tsx"

const PAGE_SESSIONS = 50
const statuses: ReadonlyArray<SessionStatus> = ["running", "parked", "idle", "completed"]

export const Sessions = (): ReactNode => {
  const { query } = useRoute()
  const { id, agent, key, tenant, owner, words } = query
  const filter = { agent, key, tenant, owner, words, status: statuses.find((each) => each === query["status"]) }
  const pulse = usePulse()
  const agents = namesOf(pulse, "agent")
  const [chosen, choose] = useState<string>()
  const subagents = parents(pulse.info)
  const partners = agents.filter((name) => !subagents.has(name))
  const partner = chosen ?? partners.find((name) => name === agent) ?? partners[0]
  const creating = useAction(`create ${partner} ${tenant}`)

  const list = (
    <List
      name={["sessions", filter]}
      read={(eva, after) => eva.sessions.list({ ...filter, after, limit: PAGE_SESSIONS })}
      empty={<p className="loading">No sessions{Object.values(filter).some(Boolean) ? " match" : " yet"}.</p>}
    >
      {(sessions) => (
        <Picks
          items={sessions}
          hrefOf={({ sessionId }) => href("sessions", { ...query, id: sessionId })}
          chosen={sessions.find(({ sessionId }) => sessionId === id)}
        >
          {(session) => (
            <>
              <span className="row">
                {session.parent && <CornerDownRight aria-label="Subagent" />}
                <strong className="grows">
                  {session.agent} <bdi className="faint">{visible(session.key ?? session.owner)}</bdi>
                </strong>
                <State of={session.status} />
              </span>
              {session.excerpt && (
                <span className="excerpt" dir="auto">
                  {session.excerpt}
                </span>
              )}
              <span className="row aside">
                <span className="grows">
                  {count(session.turns, "turn")} · {session.usd ? usd(session.usd) : `${short(session.tokens)} tokens`}{" "}
                  · <When time={session.updatedAt} />
                </span>
                {session.tenant && <span className="badge tenant">{session.tenant}</span>}
              </span>
            </>
          )}
        </Picks>
      )}
    </List>
  )

  return (
    <>
      <Header title="Sessions" about="Conversations with your agents, newest activity first.">
        {partners.length > 1 && (
          <Choice label="Agent to talk to" options={partners} value={partner} onChange={choose} />
        )}
        <ActionButton
          className="primary"
          isOff={!partner}
          acting={creating}
          action={{
            title: `Start a session with ${partner}`,
            isQuiet: true,
            async work(eva, idempotencyKey) {
              go("sessions", { tenant, id: (await eva.sessions.create({ agent: partner, tenant, idempotencyKey })).id })
              return ""
            },
          }}
        >
          <Plus /> New session
        </ActionButton>
      </Header>
      <Filters
        fields={[
          { name: "words", label: "Words", hint: "In messages and replies", kind: "wide" },
          { name: "agent", label: "Agent", options: agents },
          { name: "status", label: "Status", options: statuses },
          KEY,
          { name: "owner", label: "Owner" },
          TENANT,
        ]}
      />
      <Picker label="Sessions" list={list} back={id && href("sessions", { ...query, id: undefined })}>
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
      </Picker>
    </>
  )
}
