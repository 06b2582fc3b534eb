import { Answering, type KernelService, requestFor } from "@evabus/agent-runtime"
import { bus, childOf, decodeJson, expectSync, invalid, type MessageInput, parseTopic, type Topic } from "@evabus/core"
import { type Entry, retryStorage } from "@evabus/eventbus"
import type { Delivery } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { findOrMake } from "./Addresses.ts"
import { untrusted } from "./Agent.ts"
import { parseMessage } from "./Messages.ts"
import { type Creation, creation, factDraft } from "./Records.ts"
import { findRetry } from "./Retry.ts"
import type { AgentSpec } from "./Spec.ts"

/** Where an agent's schedules speak to it. Only the runtime publishes there, so the text is its author's own. */
export const scheduleTopic = (agent: string): Topic => parseTopic(`/eva/schedule/${agent}`)

const toMessage = (kernel: KernelService, spec: AgentSpec, entry: Entry): MessageInput => {
  if (entry.topic.startsWith("/eva/schedule/")) return decodeJson<string>(entry.json)
  const event = kernel.stamp(spec.events.present(entry))
  if (spec.message) {
    const what = `The message function of ${spec.name}`
    // `present` has checked the payload against the schema that gave `message` its type.
    const message = expectSync(what, spec.message(event as never))
    if (typeof message === "string" || Array.isArray(message)) return message
    throw invalid(`${what} must return text, or a list of parts.`)
  }
  const { topic, key } = entry
  const payload = decodeJson(entry.json)
  // Invoking an agent with text is talking to it.
  if (topic.startsWith("/eva/invoke/") && typeof payload === "string") return payload
  return untrusted("An event has arrived.", { topic, key, payload })
}

/**
 * Makes an event on the bus into a message to its key's session. An event without a key gets a new session. A dead
 * letter that is retried goes back to the turn that failed.
 */
export const receive = async (kernel: KernelService, spec: AgentSpec, delivery: Delivery): Promise<void> => {
  const { entry } = delivery
  const { name: agent } = spec
  const request = requestFor(agent, entry)
  if (request) {
    const answering = new Answering(kernel.host, kernel.invocations, request, delivery)
    const begun = answering.begin((error) =>
      error.kind === "cancelled" ? delivery.end({ _tag: "Complete" }) : delivery.end({ _tag: "Fail", error }),
    )
    await kernel.run(begun ?? Effect.void).finally(() => answering.end())
  }

  const { seq, id, topic, key } = entry
  const retry = delivery.revived ? await kernel.run(retryStorage(findRetry(kernel, agent, entry))) : undefined
  const data = {
    id,
    ...(retry?.message ?? parseMessage(toMessage(kernel, spec, entry), spec.limits.messageBytes)),
    event: { seq, id, topic },
  }
  const lineage = childOf(entry)
  const deliver = (session: Creation): void => {
    const message = factDraft({ agent, id: session.id }, { type: "user.message", data }, lineage)
    delivery.end({
      _tag: "Complete",
      change(commit) {
        commit.publish([...session.events, message])
        commit.write(session.writes)
      },
    })
  }
  if (retry?.sessionId) deliver({ id: retry.sessionId, events: [], writes: [] })
  else if (key) await kernel.run(retryStorage(findOrMake(kernel, { agent, owner: bus, key }, lineage, deliver)))
  else deliver(creation(kernel.host, { agent, owner: bus }, lineage))
}
