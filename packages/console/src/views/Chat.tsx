import { openRequests, visible } from "@evabus/core"
import { ArrowUp, MessagesSquare, Square } from "lucide-react"
import type { ReactNode } from "react"
import { useAction } from "../data/Actions.ts"
import { type Conversation, extend, NO_CONVERSATION } from "../data/Conversation.ts"
import { recall, useDraft, useKeptScroll } from "../data/Kept.ts"
import { useRead } from "../data/Read.ts"
import { clip, count, number, usd } from "../Format.ts"
import { ActionButton, Button, Verdict } from "../parts/Buttons.tsx"
import { ActorLink, KeyLink, SessionLink } from "../parts/Links.tsx"
import { Empty, Loaded, State } from "../parts/Parts.tsx"
import { focusRequest } from "./Request.tsx"
import { Transcript } from "./Transcript.tsx"

const BUSY_MILLIS = 150
const RESTING_MILLIS = 1000

const Composer = ({ sessionId, of: { state } }: { sessionId: string; of: Conversation }): ReactNode => {
  const { agent, status, turn, turns } = state
  const [text, setText] = useDraft(sessionId)
  const sending = useAction(`send ${sessionId} ${text}`)
  const stopping = useAction(`stop ${sessionId} ${turns}`)
  const isOff = sending.isBusy || text.trim() === ""
  // The text stays until the daemon has it. Sent again as it stands, it has the same ID.
  const send = (): void =>
    void sending.run({
      title: `Send "${clip(text, 40)}"`,
      isQuiet: true,
      async work(eva, id) {
        await eva.sessions.open(sessionId).post(text, { id })
        const typed = recall<string>(`draft ${sessionId}`) ?? ""
        if (typed.startsWith(text)) setText(typed.slice(text.length))
        return ""
      },
    })
  return (
    <form className="composer" onSubmit={(event) => (event.preventDefault(), isOff || send())}>
      <Verdict of={sending.result} />
      <textarea
        aria-label="Message"
        rows={1}
        dir="auto"
        autoFocus={turns === 0}
        placeholder={status === "completed" ? "This session has ended" : `Message ${agent}`}
        disabled={status === "completed"}
        value={text}
        onChange={({ target }) => setText(target.value)}
        onKeyDown={(event) => {
          if (event.key !== "Enter" || event.shiftKey || event.nativeEvent.isComposing) return
          event.preventDefault()
          event.currentTarget.form!.requestSubmit()
        }}
      />
      {turn && (
        <ActionButton
          acting={stopping}
          action={{
            title: `Stop turn ${turns} of ${agent}`,
            isQuiet: true,
            work: (eva, idempotencyKey) =>
              eva.sessions
                .open(sessionId)
                .cancel({ idempotencyKey })
                .then(() => ""),
          }}
        >
          <Square /> Stop
        </ActionButton>
      )}
      <Button className="primary" isOff={isOff}>
        <ArrowUp aria-label="Send" />
      </Button>
    </form>
  )
}

export const Chat = ({ sessionId }: { sessionId: string }): ReactNode => {
  // It asks for what is new, and follows no stream: all tabs together have six connections, and a stream would hold one.
  const read = useRead<Conversation>(
    ["conversation", sessionId],
    async (eva, before = NO_CONVERSATION) =>
      extend(before, await Array.fromAsync(eva.sessions.open(sessionId).events({ after: before.seq, follow: false }))),
    (now) => (now?.state.status === "running" || (now?.queue.length && !now.state.turn) ? BUSY_MILLIS : RESTING_MILLIS),
  )
  const keepScroll = useKeptScroll(`thread ${sessionId}`)
  return (
    <section className="card list chat" aria-label="Chat">
      <Loaded read={read}>
        {(conversation) => {
          const { state, entries, queue } = conversation
          const { agent, status, usage, parent, owner } = state
          const waiting = openRequests(state).length
          return (
            <>
              <header>
                <div className="row wraps">
                  <h2>
                    <ActorLink name={agent} />
                  </h2>
                  <State of={status} />
                  <span className="faint">
                    owner <bdi>{visible(owner.id)}</bdi>
                  </span>
                  <KeyLink of={state} />
                  {parent && <SessionLink id={parent.sessionId}>Called by {parent.agent}</SessionLink>}
                  {waiting > 0 && (
                    <button className="quiet warn last" aria-keyshortcuts="a" onClick={focusRequest}>
                      Go to {count(waiting, "request")}
                    </button>
                  )}
                </div>
                <p className="aside">
                  <code>{sessionId}</code> · {number(usage.input)} tokens in
                  {usage.cacheRead ? ` (${number(usage.cacheRead)} cached)` : ""}, {number(usage.output)} out
                  {usage.usd ? ` · ${usd(usage.usd)}` : ""}
                </p>
              </header>
              <div ref={keepScroll} className="thread" role="log" tabIndex={0}>
                <div>
                  {entries.length + queue.length === 0 && (
                    <Empty icon={MessagesSquare} title={`Say something to ${agent}`}>
                      Its reply and its tool calls appear as they happen.
                    </Empty>
                  )}
                  <Transcript of={conversation} sessionId={sessionId} />
                </div>
              </div>
              <Composer sessionId={sessionId} of={conversation} />
            </>
          )
        }}
      </Loaded>
    </section>
  )
}
