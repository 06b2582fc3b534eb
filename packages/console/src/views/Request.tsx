import { type InputAnswer, type InputRequest, visible } from "@evabus/core"
import { Check, MessageCircleQuestion, ShieldAlert, X } from "lucide-react"
import { type ReactNode, useState } from "react"
import { useAction } from "../Data.ts"
import { Badge, JsonView, Problem, singleClick, When } from "../Parts.tsx"

/** An approval or a question, with the means to settle it. `children` say where it comes from. */
export const Request = (props: { sessionId: string; request: InputRequest; children?: ReactNode }): ReactNode => {
  const { requestId, kind, tool, input, prompt, options = [], outcomeUnknown, expiresAt } = props.request
  const { busy, error, run } = useAction()
  const [text, setText] = useState("")
  const reply = (answer: Omit<InputAnswer, "requestId">): void =>
    run((eva) => eva.approvals.answer({ sessionId: props.sessionId, requestId, ...answer }))

  return (
    <article className={`card item request ${kind}`}>
      <div className="row">
        {kind === "approval" ? <ShieldAlert className="warn" /> : <MessageCircleQuestion className="accent" />}
        <h3 className="grows">
          {kind === "approval" ? (
            <>
              Run <code>{tool}</code>?
            </>
          ) : (
            "Question"
          )}
        </h3>
        {outcomeUnknown && <Badge tone="bad">may have run already</Badge>}
        {expiresAt !== undefined && (
          <Badge>
            denied <When time={expiresAt} />
          </Badge>
        )}
        {props.children}
      </div>
      <p className="prose">{kind === "approval" ? visible(prompt) : prompt}</p>
      {kind === "approval" ? (
        <>
          <JsonView value={input} />
          <div className="row">
            <button className="primary" disabled={busy} onClick={singleClick(() => reply({ decision: "allow" }))}>
              <Check /> Allow
            </button>
            <button disabled={busy} onClick={singleClick(() => reply({ decision: "deny" }))}>
              <X /> Deny
            </button>
          </div>
        </>
      ) : (
        <form
          className="row wraps"
          onSubmit={(event) => {
            event.preventDefault()
            reply({ answer: text })
          }}
        >
          {options.map((answer) => (
            <button key={answer} type="button" disabled={busy} onClick={singleClick(() => reply({ answer }))}>
              {answer}
            </button>
          ))}
          <input
            className="grows"
            aria-label="Your answer"
            placeholder="Your answer"
            required
            value={text}
            onChange={({ target }) => setText(target.value)}
          />
          <button className="primary" disabled={busy}>
            Answer
          </button>
        </form>
      )}
      <Problem error={error} />
    </article>
  )
}
