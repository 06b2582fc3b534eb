import { AgentCard, Message, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from "@a2a-js/sdk"
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server"
import { agentCardHandler, jsonRpcHandler, restHandler, UserBuilder } from "@a2a-js/sdk/server/express"
import express, { type RequestHandler } from "express"
import { randomUUID } from "node:crypto"
import { once } from "node:events"
import type { AddressInfo } from "node:net"
import { onTestFinished } from "vitest"
import { textIn } from "./kit.ts"

/** What a test's agent does about one message. */
export interface Work {
  readonly text: string
  readonly message: Message
  status(this: void, state: string, text?: string): void
  artifact(this: void, parts: Array<object>, append?: boolean): void
}

export interface Remote {
  readonly url: string
  /** Every message that reached the agent. The SDK's server does not look for repeats. */
  readonly received: Array<Message>
  readonly cancelled: Array<string>
}

interface Options {
  readonly binding?: "JSONRPC" | "HTTP+JSON"
  /** Sees each request first, with its JSON parsed. */
  readonly before?: RequestHandler
  /** Changes the card's interface. */
  readonly endpoint?: (url: string) => object
  /** The agent answers with this, and makes no task. */
  readonly reply?: string
}

const agentSays = (text: string): object => ({ messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text }] })

/** An agent on the SDK's own server, on loopback. */
export const startRemote = async (behave: (work: Work) => unknown, options: Options = {}): Promise<Remote> => {
  const { binding = "JSONRPC", before = (_, __, next) => next(), endpoint, reply } = options
  const app = express()
  const server = app.listen(0, "127.0.0.1")
  onTestFinished(() => server.close().closeAllConnections())
  await once(server, "listening")
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`
  const remote: Remote = { url, received: [], cancelled: [] }
  const card = AgentCard.fromJSON({
    name: "Researcher",
    supportedInterfaces: [{ url: `${url}/api`, protocolBinding: binding, protocolVersion: "1.0", ...endpoint?.(url) }],
    capabilities: {},
  })
  const contexts = new Map<string, string>()
  const update = (taskId: string, state: string, text?: string) => {
    const status = {
      state: `TASK_STATE_${state}`,
      timestamp: new Date().toISOString(),
      message: text && agentSays(text),
    }
    return AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ taskId, contextId: contexts.get(taskId), status }))
  }
  const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), {
    async execute({ userMessage: message, taskId, contextId, task }, bus) {
      remote.received.push(message)
      if (reply) return bus.publish(AgentEvent.message(Message.fromJSON(agentSays(reply))))
      contexts.set(taskId, contextId)
      const status = { state: "TASK_STATE_WORKING", timestamp: new Date().toISOString() }
      bus.publish(AgentEvent.task(task ?? { ...Task.fromJSON({ id: taskId, contextId, status }), history: [message] }))
      await behave({
        message,
        text: textIn(message.parts),
        status: (state, text) => bus.publish(update(taskId, state, text)),
        artifact: (parts, append = false) =>
          bus.publish(
            AgentEvent.artifactUpdate(
              TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, append, artifact: { artifactId: "a", parts } }),
            ),
          ),
      })
    },
    async cancelTask(taskId, bus) {
      remote.cancelled.push(taskId)
      bus.publish(update(taskId, "CANCELED"))
    },
  })
  const handler = binding === "JSONRPC" ? jsonRpcHandler : restHandler
  app.use(express.json({ type: ["application/json", "application/a2a+json"] }), before)
  app.use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }))
  app.use("/api", handler({ requestHandler, userBuilder: UserBuilder.noAuthentication }))
  return remote
}
