import { parseSentJson } from "@evabus/core"
import type { ReactNode } from "react"
import { useAction } from "../data/Actions.ts"
import { useDraft } from "../data/Kept.ts"
import { usePulse } from "../data/Pulse.ts"
import { number } from "../Format.ts"
import { Confirm, Dialog, Verdict } from "../parts/Buttons.tsx"
import { traceOf } from "../Route.ts"

const parsePayload = (text: string): unknown =>
  text.trim() === "" ? null : parseSentJson(text.trim(), (reason) => `The payload is not JSON: ${reason}`)

const useField = (name: string) => {
  const [value, set] = useDraft(`publish ${name}`)
  return { value, spellCheck: false, onChange: ({ target }: { target: { value: string } }) => set(target.value) }
}

export const Publish = ({ onClose }: { onClose: () => void }): ReactNode => {
  const { info } = usePulse()
  const [topic, key, tenant, payload] = [useField("topic"), useField("key"), useField("tenant"), useField("payload")]
  const event = { topic: topic.value.trim(), key: key.value || undefined, tenant: tenant.value || undefined }
  const { run, isBusy, result } = useAction(`publish ${JSON.stringify([event, payload.value])}`)
  const known = new Set([...info.topics, ...info.actors.flatMap(({ on }) => on)])
  const publish = (): void =>
    void run({
      title: `Publish ${event.topic}`,
      async work(eva, id) {
        const { seq } = await eva.publish({ ...event, id, payload: parsePayload(payload.value) })
        return { state: "done", text: `Stored as event ${number(seq)}.`, link: traceOf(seq) }
      },
    })

  return (
    <Dialog title="Publish an event" onClose={onClose} onSubmit={publish}>
      <label>
        Topic
        <input {...topic} list="topics" placeholder="/orders/placed" required autoComplete="off" />
      </label>
      <datalist id="topics">
        {[...known].map((each) => (
          <option key={each} value={each} />
        ))}
      </datalist>
      <div className="pair">
        <label>
          Key
          <input {...key} placeholder="Optional" />
        </label>
        <label>
          Tenant
          <input {...tenant} placeholder="Optional" />
        </label>
      </div>
      <label>
        Payload
        <textarea {...payload} rows={7} placeholder='{ "cents": 1200 }' />
      </label>
      <Confirm isOff={isBusy} onClose={onClose}>
        Publish
      </Confirm>
      <Verdict of={result} />
    </Dialog>
  )
}
