import { Message, type Part, SendMessageRequest, type Task, TaskState } from "@a2a-js/sdk"
import { type Client, ClientFactory, JsonRpcTransportFactory } from "@a2a-js/sdk/client"
import { type Model, scriptedModel } from "@evabus/runtime"
import { randomUUID } from "node:crypto"

export const PATIENTLY = { timeout: 20_000, interval: 20 }

/** What makes {@link puppet} call a tool. */
export const call = (name: string, input: object = {}): string => `call ${JSON.stringify({ name, input })}`

/** Makes the calls that the lines of a message name, and then says their results. It repeats any other message. */
export const puppet = (): Model =>
  scriptedModel(
    ({ lastText, toolResults }) => {
      if (toolResults.length > 0) return toolResults.map(({ text }) => text).join("|")
      if (!lastText.startsWith("call ")) return `You said: ${lastText}`
      return { toolCalls: lastText.split("\n").map((line) => JSON.parse(line.slice("call ".length))) }
    },
    { prices: { input: 1, output: 1 } },
  )

/** The SDK's own client. With `token` null it sends no credentials. */
export const clientOf = (url: string, token: string | null = "test-token", agent = "support"): Promise<Client> => {
  const fetchImpl: typeof fetch = (address, init) => {
    const headers = new Headers(init?.headers)
    if (token) headers.set("authorization", `Bearer ${token}`)
    return fetch(address, { ...init, headers })
  }
  return new ClientFactory({ transports: [new JsonRpcTransportFactory({ fetchImpl })] }).createFromUrl(
    `${url}/a2a/${agent}/`,
  )
}

/** A request in the protocol's JSON form. */
export const saying = (said: string | Array<object>, fields: object = {}, configuration?: object): SendMessageRequest =>
  SendMessageRequest.fromJSON({
    message: {
      messageId: randomUUID(),
      role: "ROLE_USER",
      parts: typeof said === "string" ? [{ text: said }] : said,
      ...fields,
    },
    configuration,
  })

export const send = async (client: Client, ...request: Parameters<typeof saying>): Promise<Task> => {
  const result = await client.sendMessage(saying(...request))
  if ("messageId" in result)
    throw new Error(`A message came in place of a task: ${JSON.stringify(Message.toJSON(result))}`)
  return result
}

export const byId = ({ id }: Pick<Task, "id">): { id: string; tenant: string; metadata: undefined } => ({
  id,
  tenant: "",
  metadata: undefined,
})

export const textIn = (parts: ReadonlyArray<Part> = []): string =>
  parts.map(({ content }) => (content?.$case === "text" ? content.value : "")).join("")

/** A task's state, with its status message or else its answer. */
export const gist = ({ status, artifacts = [] }: Pick<Task, "status"> & Partial<Task>): string =>
  `${TaskState[status!.state].slice("TASK_STATE_".length)} ${textIn(status!.message?.parts ?? artifacts[0]?.parts)}`.trim()
