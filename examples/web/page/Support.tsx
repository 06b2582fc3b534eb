import { useChat } from "@ai-sdk/react"
import { convertFileListToFileUIParts, DefaultChatTransport, generateId, type UIMessage } from "ai"
import { isAnswered, withoutHistory } from "evabus/client"
import { useConnection } from "evabus/react"
import { type ReactNode, type SubmitEvent, Suspense, use, useEffect, useRef, useState } from "react"
import { EVA_PATH } from "../shared.ts"
import { client } from "./api.ts"
import { Part } from "./Part.tsx"

const transport = new DefaultChatTransport({
  api: `${EVA_PATH}/v1/chat/support`,
  prepareSendMessagesRequest: withoutHistory,
})

interface Opened {
  readonly id: string
  readonly history: Promise<{ readonly messages: Array<UIMessage> }>
}

const open = (id?: string): Opened =>
  id === undefined
    ? { id: generateId(), history: Promise.resolve({ messages: [] }) }
    : { id, history: client.chats.get("support", id) }

/** The message of a refusal is the response's body. */
const explain = (error: Error): string => {
  if (error instanceof TypeError) return "The server could not be reached."
  return error.message.startsWith('{"error"') ? JSON.parse(error.message).error.message : error.message
}

const Conversation = ({ id, history }: Opened): ReactNode => {
  const { messages, status, error, sendMessage, stop, regenerate, resumeStream, addToolApprovalResponse } = useChat({
    id,
    transport,
    messages: use(history).messages,
    resume: true,
    sendAutomaticallyWhen: isAnswered,
  })
  const isBusy = status === "submitted" || status === "streaming"

  // The hook reconnects only when its tab comes back into view. A message with no reply may not have arrived, so its error stays.
  const isOnline = useConnection(client).status === "open"
  const wasCutOff = error instanceof TypeError && messages.at(-1)?.role === "assistant"
  useEffect(() => void (isOnline && wasCutOff && resumeStream()), [isOnline, wasCutOff, resumeStream])

  // The hook's own stop only hangs up, and the reply would go on. It is for a message that is still being uploaded.
  const cancel = async (): Promise<void> => {
    if (status === "submitted") await stop()
    await client.chats.stop("support", id)
  }

  const files = useRef<HTMLInputElement>(null)
  const [text, setText] = useState("")
  const send = async (event: SubmitEvent<HTMLFormElement>): Promise<void> => {
    event.preventDefault()
    if (isBusy) return
    const form = event.currentTarget
    const message = { text, files: await convertFileListToFileUIParts(files.current?.files ?? undefined) }
    form.reset()
    setText("")
    await sendMessage(message)
  }

  return (
    <>
      <div className="scroller">
        <ol aria-live="polite">
          {messages.length === 0 && <p className="quiet">Ask for help, or try “Refund order 1”.</p>}
          {messages.map(({ id: key, role, parts }) => (
            <li key={key} className={role}>
              {parts.map((part, index) => (
                <Part key={index} part={part} decide={(answer) => void addToolApprovalResponse(answer)} />
              ))}
            </li>
          ))}
        </ol>
      </div>
      {error && <p role="alert">{wasCutOff ? "The connection was lost. The reply will go on." : explain(error)}</p>}
      <form onSubmit={(event) => void send(event)}>
        <div className="row">
          <input
            aria-label="Message"
            placeholder="Message"
            value={text}
            onChange={({ target }) => setText(target.value)}
            required
          />
          {isBusy && (
            <button type="button" onClick={() => void cancel().catch(console.error)}>
              Stop
            </button>
          )}
          {!isBusy && <button className="primary">Send</button>}
        </div>
        <div className="row">
          <input aria-label="Attach" type="file" accept="image/*,.pdf,.txt" multiple ref={files} />
          <button type="button" disabled={isBusy || messages.length === 0} onClick={() => void regenerate()}>
            {error ? "Retry" : "Regenerate"}
          </button>
        </div>
      </form>
    </>
  )
}

export const Support = ({ lastChat }: { readonly lastChat: string | undefined }): ReactNode => {
  const [chat, setChat] = useState(() => open(lastChat))
  return (
    <section className="card support">
      <div className="row">
        <h2>Support</h2>
        <button onClick={() => setChat(open())}>New chat</button>
      </div>
      <Suspense>
        <Conversation key={chat.id} {...chat} />
      </Suspense>
    </section>
  )
}
