import { getToolName, isToolUIPart, type UIMessage } from "ai"
import type { ReactNode } from "react"

interface Props {
  readonly part: UIMessage["parts"][number]
  readonly decide: (answer: { id: string; approved: boolean }) => void
}

const CALL_STATES = {
  "input-streaming": "running",
  "input-available": "running",
  "approval-requested": "needs your approval",
  "approval-responded": "answered",
  "output-available": "done",
  "output-error": "failed",
  "output-denied": "denied",
}

export const Part = ({ part, decide }: Props): ReactNode => {
  if (part.type === "text") return <p>{part.text}</p>
  if (part.type === "reasoning") return <p className="quiet reasoning">{part.text}</p>
  if (part.type === "file") {
    const name = part.filename ?? "File"
    return (
      <a href={part.url} download={name}>
        {part.mediaType.startsWith("image/") ? <img src={part.url} alt={name} /> : name}
      </a>
    )
  }
  if (!isToolUIPart(part)) return null
  return (
    <div className={`call ${part.state}`}>
      <span>
        <strong>{getToolName(part)}</strong> <code>{JSON.stringify(part.input)}</code>{" "}
        <span className="quiet">{CALL_STATES[part.state]}</span>
      </span>
      {part.state === "approval-requested" && (
        <div className="row">
          <button className="primary" onClick={() => decide({ id: part.approval.id, approved: true })}>
            Allow
          </button>
          <button onClick={() => decide({ id: part.approval.id, approved: false })}>Deny</button>
        </div>
      )}
    </div>
  )
}
