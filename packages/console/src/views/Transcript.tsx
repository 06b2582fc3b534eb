import {
  type Call,
  type InputResolution,
  resultText,
  type SessionData,
  type StopReason,
  type StoredFile,
  visible,
  visibleJson,
} from "@evabus/core"
import { Bot, Paperclip, RotateCw, Wrench } from "lucide-react"
import { memo, type ReactNode } from "react"
import { useAction } from "../data/Actions.ts"
import type { Called, Conversation, Entry, Said } from "../data/Conversation.ts"
import { keep, useKept } from "../data/Kept.ts"
import { clip, clock, duration, instant, usd } from "../Format.ts"
import { ActionButton, Verdict } from "../parts/Buttons.tsx"
import { EventLink, RunLink, SessionLink } from "../parts/Links.tsx"
import { Markdown } from "../parts/Markdown.tsx"
import { Failure, JsonView, State } from "../parts/Parts.tsx"
import { href, traceOf } from "../Route.ts"
import { Request } from "./Request.tsx"

const PAGE_ENTRIES = 200
const PREVIEW_CHARACTERS = 120

const endings: Record<StopReason, string> = {
  final: "was answered",
  cancelled: "was stopped",
  limit: "reached a limit",
  error: "failed",
}

const waits: Record<SessionData["model.waiting"]["reason"], string> = {
  unavailable: "its provider is unavailable",
  throttled: "its provider has throttled its callers",
  rate: "its rate limit is used up",
  budget: "a budget is used up",
}

/** The time of an entry, which leads to its trace. */
const Stamp = ({ of: { seq, time } }: { of: Entry }): ReactNode => (
  <a href={traceOf(seq)} title={instant(time)} tabIndex={-1}>
    <time>{clock(time)}</time>
  </a>
)

const Download = ({ file, sessionId }: { file: StoredFile; sessionId: string }): ReactNode => {
  const acting = useAction(`download ${sessionId} ${file.id}`)
  const name = visible(file.name ?? file.mediaType)
  return (
    <div className="row">
      <ActionButton
        className="quiet"
        acting={acting}
        action={{
          title: `Download ${name}`,
          isQuiet: true,
          async work(eva) {
            // Without its media type, so that no file can be opened as a page of the console's origin.
            const type = "application/octet-stream"
            const url = URL.createObjectURL(new Blob([await eva.sessions.open(sessionId).file(file.id)], { type }))
            Object.assign(document.createElement("a"), { href: url, download: file.name ?? file.id }).click()
            URL.revokeObjectURL(url)
            return ""
          },
        }}
      >
        <Paperclip /> {name}
      </ActionButton>
      <Verdict of={acting.result} />
    </div>
  )
}

const ToolCall = (props: { entry: Entry & Called; live: Call | undefined; sessionId: string }): ReactNode => {
  const { part, parsed, result, subagent, runs, time, endedAt } = props.entry
  const { phase = "requested", authorization } = props.live ?? {}
  const input = parsed === undefined ? part.arguments.split("\n").map(visible).join("\n") : visibleJson(parsed, 0)
  return (
    <details className="call">
      <summary>
        {subagent ? <Bot /> : <Wrench />}
        <code className="strong">{visible(part.name)}</code>
        <code className="faint grows">{clip(input, PREVIEW_CHARACTERS)}</code>
        {subagent && <SessionLink id={subagent}>Open subagent</SessionLink>}
        {runs?.map((id) => (
          <RunLink key={id} id={id} />
        ))}
        {authorization && /^https?:\/\//u.test(authorization.url) && (
          <a href={authorization.url} target="_blank" rel="noreferrer">
            Sign in to {authorization.connection}
          </a>
        )}
        {endedAt !== undefined && <span className="faint">{duration(endedAt - time)}</span>}
        <State of={result?.status ?? phase} />
      </summary>
      <h4>Input</h4>
      <pre className="json">{input}</pre>
      {result && <h4>Result</h4>}
      {result &&
        (typeof result.output === "object" ? (
          <JsonView value={result.output} />
        ) : (
          <pre className="json">{resultText(result)}</pre>
        ))}
      {result?.files?.map((file, index) => (
        <Download key={index} file={file} sessionId={props.sessionId} />
      ))}
    </details>
  )
}

const Reasoning = ({ text }: { text: string }): ReactNode =>
  text && (
    <details className="faint">
      <summary>Reasoning</summary>
      <Markdown text={text} />
    </details>
  )

const Message = ({ entry, sessionId }: { entry: Entry & Said; sessionId: string }): ReactNode => (
  <div className="message">
    <div className={entry.event ? "said woken" : "said"}>
      {entry.content.map((part, index) =>
        part.type === "text" ? (
          <p key={index} className="prose" dir="auto">
            {part.text}
          </p>
        ) : (
          <Download key={index} file={part} sessionId={sessionId} />
        ),
      )}
    </div>
    <p className="aside">
      {entry.event ? (
        <>
          Woken by <EventLink seq={entry.event.seq} topic={entry.event.topic} /> ·{" "}
        </>
      ) : (
        entry.speaker && `${visible(entry.speaker)} · `
      )}
      <Stamp of={entry} />
    </p>
  </div>
)

const describe = ({ decision, answer, by }: InputResolution): string => {
  if (decision === "cancelled") return "The turn ended before anyone answered."
  return decision ? `${decision === "allow" ? "Allowed" : "Denied"} by ${by}.` : `${by} answered: ${answer}`
}

const Item = memo((props: { entry: Entry; live?: Call | undefined; sessionId: string }): ReactNode => {
  const { entry, live, sessionId } = props
  switch (entry.kind) {
    case "said":
      return <Message entry={entry} sessionId={sessionId} />
    case "call":
      return <ToolCall entry={entry} live={live} sessionId={sessionId} />
    case "reasoning":
      return <Reasoning text={entry.text} />
    case "text":
      return (
        <div className={entry.isCutOff ? "reply cut" : "reply"}>
          <Markdown text={entry.text} />
          {entry.isCutOff && <p className="aside">This reply was not finished, and the model is not shown it.</p>}
        </div>
      )
    case "retry":
      return (
        <p className="aside warn">
          <RotateCw /> {entry.model} is tried again after {duration(entry.delayMs)}: {entry.error.message} ·{" "}
          <Stamp of={entry} />
        </p>
      )
    case "ending": {
      const { turn, stopReason, error, output, usd: cost } = entry.ending
      return (
        <>
          {output !== undefined && <JsonView value={output} />}
          {error && <Failure error={error} />}
          <p className={`aside rule ${{ final: "", cancelled: "warn", limit: "warn", error: "bad" }[stopReason]}`}>
            <span>
              Turn {turn} {endings[stopReason]} after {duration(entry.millis)}
              {cost !== undefined && ` · ${usd(cost)}`} · <Stamp of={entry} />
            </span>
          </p>
        </>
      )
    }
    case "note":
      return (
        <p className="notice">
          {entry.text} {entry.sessionId && <SessionLink id={entry.sessionId} />}
        </p>
      )
    case "request":
      return null
  }
})

export const Transcript = ({ of, sessionId }: { of: Conversation; sessionId: string }): ReactNode => {
  const { entries, queue, state } = of
  const { turn, status, agent, owner, tenant, key } = state
  const shown = useKept<number>(`entries ${sessionId}`) ?? PAGE_ENTRIES
  const first = Math.max(0, entries.length - shown)
  return (
    <>
      {first > 0 && (
        <button onClick={() => keep(`entries ${sessionId}`, shown + PAGE_ENTRIES)}>Show earlier messages</button>
      )}
      {entries.map((entry, index) => {
        // One that still waits is shown however far back it is.
        if (entry.kind === "request" && (index >= first || !entry.resolution))
          return (
            <Request
              key={index}
              request={{ ...entry.request, time: entry.time }}
              from={{ sessionId, agent, owner: owner.id, tenant, key }}
              settled={entry.resolution && describe(entry.resolution)}
            />
          )
        if (index < first) return null
        const isOpen = entry.kind === "call" && !entry.result
        const live = isOpen ? turn?.calls.find(({ callId }) => callId === entry.part.id) : undefined
        return <Item key={index} entry={entry} live={live} sessionId={sessionId} />
      })}
      {turn?.waiting && !turn.draft && (
        <p className="notice warn">
          Waiting for {turn.waiting.model} since {clock(turn.waiting.since)}: {waits[turn.waiting.reason]}.{" "}
          {turn.waiting.budget && <a href={href("cost")}>Show budgets</a>}
        </p>
      )}
      <Reasoning text={turn?.draft?.reasoning ?? ""} />
      {status === "running" && turn?.calls.length === 0 && (
        <div className="reply streaming">
          <Markdown text={turn.draft?.text ?? ""} />
        </div>
      )}
      {queue.map((entry) => (
        <div key={entry.seq} className="queued" title="Queued for a later turn">
          <Item entry={entry} sessionId={sessionId} />
        </div>
      ))}
    </>
  )
}
