import { type InputAnswer, type InputRequest, type Json, visible, visibleJson } from "@evabus/core"
import { Check, Eye, MessageCircleQuestion, ShieldAlert, X } from "lucide-react"
import { Fragment, type ReactNode, useMemo, useState } from "react"
import { type Action, useAction } from "../data/Actions.ts"
import { useDraft } from "../data/Kept.ts"
import { clip, number } from "../Format.ts"
import { ActionButton, Button, Verdict } from "../parts/Buttons.tsx"
import { KeyLink, SessionLink } from "../parts/Links.tsx"
import { Markdown } from "../parts/Markdown.tsx"
import { Badge, When } from "../parts/Parts.tsx"

/** A longer value is folded, so that it leaves the other arguments in sight. */
const LONG = { characters: 400, lines: 8 }
const FOLDED_CHARACTERS = 160

/** Goes to the next request that waits: to its card, since a key that went to Allow would be one slip from approving. */
export const focusRequest = (): void => {
  const cards = [...document.querySelectorAll<HTMLElement>(".request:not(.gone)")]
  cards[(cards.findIndex((card) => card.contains(document.activeElement)) + 1) % cards.length]?.focus()
}

const isLong = (text: string): boolean => text.length > LONG.characters || text.split("\n").length > LONG.lines

/** Each argument as its path and its JSON. A long object is taken apart, since it may hold short values too. */
const argumentsOf = (value: Json, path = ""): Array<[path: string, text: string]> => {
  const text = visibleJson(value)
  const fields = typeof value === "object" && value !== null && !Array.isArray(value) ? Object.entries(value) : []
  if (fields.length === 0 || (path !== "" && !isLong(text))) return [[path || "input", text]]
  return fields.flatMap(([name, field]) =>
    argumentsOf(field, (path && `${path}.`) + (/^\w+$/u.test(name) ? name : visibleJson(name))),
  )
}

interface Props {
  readonly request: InputRequest & { readonly time: number }
  readonly from: Record<"sessionId" | "agent" | "owner", string> & Partial<Record<"tenant" | "key", string | undefined>>
  /** What has become of it, once it no longer waits. */
  readonly settled?: string | undefined
}

/** An approval or a question, with the means to settle it. */
export const Request = ({ request, from, settled }: Props): ReactNode => {
  const { requestId, kind, tool, input, prompt, options = [], outcomeUnknown, expiresAt, time, via } = request
  const { sessionId, agent, owner } = from
  const acting = useAction(`answer ${sessionId} ${requestId}`)
  const [text, setText] = useDraft(`answer ${sessionId} ${requestId}`)
  const [isUnfolded, setUnfolded] = useState(false)
  const given = useMemo(() => argumentsOf(input), [input])
  const isFolded = !isUnfolded && given.some(([, value]) => isLong(value))
  const isOff = settled !== undefined || acting.result?.state === "done"

  const reply = (title: string, done: string, answer: Omit<InputAnswer, "requestId">): Action => ({
    title: `${title} for ${agent}`,
    async work(eva) {
      await eva.approvals.answer({ sessionId, requestId, ...answer })
      setText("")
      return done
    },
  })
  const say = (answer: string): Action => reply(`Answer "${clip(answer, 40)}"`, "Answered.", { answer })
  const shared = { acting, isOff, isGuarded: true }
  const verdict = acting.result ? <Verdict of={acting.result} /> : <span className="verdict faint">{settled}</span>
  const title = kind === "approval" ? `Run ${visible(tool)}?` : "Question"

  return (
    <article className={`card item request ${isOff ? "gone" : ""}`} tabIndex={-1} aria-label={title}>
      <div className="row wraps">
        {kind === "approval" ? <ShieldAlert className="warn" /> : <MessageCircleQuestion className="accent" />}
        <h3>
          {kind === "approval" ? (
            <>
              Run <code>{visible(tool)}</code>?
            </>
          ) : (
            title
          )}
        </h3>
        {outcomeUnknown && <Badge tone="bad">may have run already</Badge>}
        {expiresAt !== undefined && !isOff && (
          <Badge>
            denied <When time={expiresAt} />
          </Badge>
        )}
        <span className="faint whose">
          <SessionLink id={via?.sessionId ?? sessionId}>{via ? `A subagent of ${agent}` : agent}</SessionLink> · owner{" "}
          <bdi className="strong">{visible(owner)}</bdi> {from.key && "· key "}
          <KeyLink of={from} /> · <When time={time} />
        </span>
      </div>
      {kind === "approval" ? (
        <>
          <p className="prose">{visible(prompt)}</p>
          <dl className="arguments">
            {given.map(([path, value]) => (
              <Fragment key={path}>
                <dt>{path}</dt>
                <dd>
                  {isFolded && isLong(value) ? (
                    <>
                      {clip(value.replaceAll(/\n */gu, " "), FOLDED_CHARACTERS)}{" "}
                      <span className="warn">({number(value.length)} characters)</span>
                    </>
                  ) : (
                    value
                  )}
                </dd>
              </Fragment>
            ))}
          </dl>
          <div className="row wraps">
            {isFolded ? (
              <Button className="primary" onPress={() => setUnfolded(true)}>
                <Eye /> {isOff ? "Show all" : "Show all, to allow"}
              </Button>
            ) : (
              <ActionButton
                {...shared}
                className="primary"
                action={reply(`Allow ${tool}`, "Allowed.", { decision: "allow" })}
              >
                <Check /> Allow
              </ActionButton>
            )}
            <ActionButton {...shared} action={reply(`Deny ${tool}`, "Denied.", { decision: "deny" })}>
              <X /> Deny
            </ActionButton>
            {verdict}
          </div>
        </>
      ) : (
        <>
          <Markdown text={prompt} />
          <form
            className="row wraps"
            onSubmit={(event) => {
              event.preventDefault()
              if (!isOff) void acting.run(say(text))
            }}
          >
            {options.map((answer) => (
              <ActionButton key={answer} {...shared} className="option" action={say(answer)}>
                {answer}
              </ActionButton>
            ))}
            <input
              className="grows"
              aria-label="Your answer"
              placeholder="Your answer"
              dir="auto"
              required
              readOnly={isOff}
              value={text}
              onChange={({ target }) => setText(target.value)}
            />
            <Button className="primary" isOff={isOff || acting.isBusy}>
              Answer
            </Button>
            {verdict}
          </form>
        </>
      )}
    </article>
  )
}
