import { parseSentJson, type Receipt } from "@evabus/core"
import { type ReactNode, useEffect, useRef, useState } from "react"
import { useAction } from "../Data.ts"
import { number } from "../Format.ts"
import { Problem } from "../Parts.tsx"
import { usePulse } from "../Pulse.ts"
import { href } from "../Route.ts"

const parsePayload = (text: string): unknown =>
  text.trim() === "" ? null : parseSentJson(text.trim(), (reason) => `The payload is not JSON: ${reason}`)

export const Publish = ({ onClose }: { onClose: () => void }): ReactNode => {
  const { info } = usePulse()
  const dialog = useRef<HTMLDialogElement>(null)
  const { busy, error, run } = useAction()
  const [{ topic, key, payload }, setDraft] = useState({ topic: "", key: "", payload: "" })
  const [receipt, setReceipt] = useState<Receipt>()
  const edit = ({ target }: { target: { name: string; value: string } }): void =>
    setDraft({ topic, key, payload, [target.name]: target.value })
  const known = new Set([...info.topics, ...info.actors.flatMap(({ on }) => on)])
  useEffect(() => dialog.current!.showModal(), [])

  return (
    <dialog ref={dialog} className="card" aria-label="Publish an event" onClose={onClose}>
      <form
        onSubmit={(event) => {
          event.preventDefault()
          setReceipt(undefined)
          run(async (eva) =>
            setReceipt(
              await eva.publish({ topic: topic.trim(), key: key || undefined, payload: parsePayload(payload) }),
            ),
          )
        }}
      >
        <h3>Publish an event</h3>
        <label>
          Topic
          <input
            name="topic"
            value={topic}
            onChange={edit}
            list="topics"
            placeholder="/orders/placed"
            required
            autoComplete="off"
            spellCheck={false}
          />
        </label>
        <datalist id="topics">
          {[...known].map((each) => (
            <option key={each} value={each} />
          ))}
        </datalist>
        <label>
          Key
          <input
            name="key"
            value={key}
            onChange={edit}
            placeholder="Optional. Events with one key are handled in order"
            spellCheck={false}
          />
        </label>
        <label>
          Payload
          <textarea
            name="payload"
            value={payload}
            onChange={edit}
            rows={7}
            placeholder='{ "cents": 1200 }'
            spellCheck={false}
          />
        </label>
        <Problem error={error} />
        {receipt && (
          <p className="notice good" role="status">
            Stored as event {number(receipt.seq)}. <a href={href("trace", { id: receipt.id })}>Follow its trace</a>
          </p>
        )}
        <div className="row end">
          <button type="button" onClick={() => dialog.current!.close()}>
            Close
          </button>
          <button className="primary" disabled={busy}>
            Publish
          </button>
        </div>
      </form>
    </dialog>
  )
}
