import type { SessionStatus } from "@evabus/core"
import { useSession } from "@evabus/client/react"
import { ArrowUp, MessagesSquare, Square } from "lucide-react"
import { type ReactNode, useState } from "react"
import { useAction } from "../Data.ts"
import { number } from "../Format.ts"
import { Badge, Empty, Problem, type Tone } from "../Parts.tsx"
import { href } from "../Route.ts"
import { useEva } from "../SignIn.tsx"
import { Request } from "./Request.tsx"
import { Transcript } from "./Transcript.tsx"

const tones: Record<SessionStatus, Tone> = { running: "accent", parked: "warn", idle: undefined, completed: "good" }

export const Status = ({ of }: { of: SessionStatus }): ReactNode => <Badge tone={tones[of]}>{of}</Badge>

export const Chat = ({ sessionId }: { sessionId: string }): ReactNode => {
  const session = useSession(useEva(), sessionId)
  const { state, requests, lastTurn } = session
  const { agent, status, usage, parent } = state
  const { busy, error, run } = useAction()
  const [text, setText] = useState("")
  const canSend = !busy && text.trim() !== ""
  const send = (): void => {
    if (!canSend) return
    setText("")
    run(() =>
      session.send(text).catch((refusal: unknown) => {
        setText((typed) => text + typed)
        throw refusal
      }),
    )
  }

  if (!agent)
    return (
      <section className="card list">
        <Problem error={session.error} />
      </section>
    )
  return (
    <section className="card list chat" aria-label="Chat">
      <header className="row">
        <h3>{agent}</h3>
        <Status of={status} />
        <code className="faint grows">{sessionId}</code>
        {parent && <a href={href("sessions", { id: parent.sessionId })}>Called by {parent.agent}</a>}
        <span className="faint">
          Tokens: {number(usage.input)} in{usage.cacheRead ? ` (${number(usage.cacheRead)} cached)` : ""},{" "}
          {number(usage.output)} out
        </span>
      </header>
      <div className="thread" role="log" tabIndex={0}>
        <div>
          {state.messages.length + state.queue.length === 0 && (
            <Empty icon={MessagesSquare} title={`Say something to ${agent}`}>
              Its reply and its tool calls appear as they happen.
            </Empty>
          )}
          <Transcript session={session} sessionId={sessionId} />
          {requests.map((request) => (
            <Request key={request.requestId} sessionId={sessionId} request={request} />
          ))}
          {lastTurn && lastTurn.stopReason !== "final" && (
            <p className={`notice ${lastTurn.stopReason === "error" ? "bad" : "warn"}`}>
              {lastTurn.error?.message ??
                (lastTurn.stopReason === "limit" ? "The turn reached a limit." : "The turn was cancelled.")}
            </p>
          )}
          <Problem error={error ?? session.error} />
        </div>
      </div>
      <div className="composer">
        <textarea
          aria-label="Message"
          rows={1}
          autoFocus={state.turns === 0}
          placeholder={status === "completed" ? "This session has ended" : `Message ${agent}`}
          disabled={status === "completed"}
          value={text}
          onChange={({ target }) => setText(target.value)}
          onKeyDown={(event) => {
            if (event.key !== "Enter" || event.shiftKey || event.nativeEvent.isComposing) return
            event.preventDefault()
            send()
          }}
        />
        {state.turn && (
          <button onClick={() => run(session.cancel)}>
            <Square /> Stop
          </button>
        )}
        <button className="primary" aria-label="Send" disabled={!canSend} onClick={send}>
          <ArrowUp />
        </button>
      </div>
    </section>
  )
}
