import { type Model, scriptedModel } from "evabus"
import { setTimeout as sleep } from "node:timers/promises"

const HELP =
  "I am a script that stands in for a model. Place an order, and then ask me to refund it by its number. " +
  "You can also attach a photo. Reload the page or restart the server while I write, and I will still finish."

const script = scriptedModel(({ messages, lastText, toolResults: [result] }) => {
  if (result) return result.isError ? `Nothing was refunded. ${result.text}` : "Done. The money is on its way back."
  const order = /refund\D*(\d+)/iu.exec(lastText)?.[1]
  if (order) return { reasoning: "A refund needs their approval.", toolCalls: [{ name: "refund", input: { order } }] }
  const last = messages.at(-1)
  const files = last?.role === "user" ? last.content.filter(({ type }) => type !== "text") : []
  return files.length > 0 ? `Thank you. I have ${files.length === 1 ? "your file" : "your files"}.` : HELP
})

/** Lets the app run without an API key. It writes a word at a time, as slowly as `pause` says. */
export const standInModel = (pause: (word: string) => Promise<unknown> = () => sleep(80)): Model => ({
  ...script,
  async generate(request, call) {
    const words: Array<Parameters<typeof call.onDelta>> = []
    const reply = await script.generate(request, { ...call, onDelta: (...word) => void words.push(word) })
    for (const [kind, word] of words) {
      await pause(word)
      call.signal.throwIfAborted()
      call.onDelta(kind, word)
    }
    return reply
  },
})
