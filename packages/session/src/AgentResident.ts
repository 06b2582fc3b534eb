import { Answering, type KernelService, listOf, randomId, requestFor, type Resident } from "@evabus/agent-runtime"
import {
  AgentId,
  bus,
  childOf,
  decodeJson,
  EvaError,
  type MessageInput,
  parsePattern,
  parseTopic,
  type Topic,
} from "@evabus/core"
import { type Entry, patiently } from "@evabus/eventbus"
import { type Delivery, type Interest, parseRetry, type Subscriber } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { Activation } from "./Activation.ts"
import { untrusted } from "./Agent.ts"
import { abandoned, cancelChildren } from "./Consequences.ts"
import { backgroundReport, childResult } from "./Delegation.ts"
import { isDynamic } from "./Dynamic.ts"
import { type Live, LiveSessions } from "./Live.ts"
import { commandsOf, takeable } from "./Commands.ts"
import type { Model } from "./Model.ts"
import type { Control } from "./Inputs.ts"
import {
  addressId,
  controlTopic,
  creation,
  factDraft,
  messageTopic,
  parseMessage,
  wakeDraft,
  wakeTopic,
} from "./Records.ts"
import type { AgentSpec } from "./Spec.ts"
import { ADDRESSES } from "./Tables.ts"

/** For the subscriptions that only pass things on, each in an instant. */
const QUICK_CONCURRENCY = 128

/** Where an agent's schedules speak to it. Only the runtime publishes there, so the text is its author's own. */
export const scheduleTopic = (agent: string): Topic => parseTopic(`/eva/schedule/${agent}`)

const toMessage = (spec: AgentSpec, entry: Entry): MessageInput => {
  if (entry.topic.startsWith("/eva/schedule/")) return decodeJson<string>(entry.json)
  const event = spec.events.present(entry)
  // `present` has checked the payload against the schema that gave `message` its type.
  if (spec.message) return spec.message(event as never)
  const { topic, key } = entry
  const payload = decodeJson(entry.json)
  // Invoking an agent with text is talking to it.
  if (topic.startsWith("/eva/invoke/") && typeof payload === "string") return payload
  return untrusted("An event has arrived.", { topic, key, payload })
}

/** Makes an event on the bus into a message to its key's session, and that session if there is none. */
const route = async (kernel: KernelService, spec: AgentSpec, delivery: Delivery): Promise<void> => {
  const { host, run } = kernel
  const { entry } = delivery
  const { name: agent } = spec
  const request = requestFor(agent, entry)
  if (request) {
    const answering = new Answering(kernel, request, delivery)
    await run(
      answering.begin((error) => (error.kind === "cancelled" ? delivery.complete({}) : delivery.fail(error))),
    ).finally(() => answering.end())
  }
  const { key } = entry
  const [stored] =
    key === undefined
      ? []
      : await run(patiently(host.log.dictionaries.read(ADDRESSES, [addressId(agent, key)], "latest")))
  const message = parseMessage(toMessage(spec, entry), spec.limits.messageBytes)

  // Another may have made or ended the session since the read, and then the answer is in memory.
  const latest = key === undefined ? undefined : host.log.dictionaries.peek(ADDRESSES, addressId(agent, key))
  const existing = latest === undefined ? stored : latest
  const id = existing ?? `s_${randomId(host)}`
  const lineage = childOf(entry)
  const made = existing
    ? undefined
    : creation(id, { agent, owner: bus, ...(key && { key }) }, { now: host.now(), lineage })
  const data = { id: entry.id, ...message, event: { seq: entry.seq, id: entry.id, topic: entry.topic } }
  delivery.complete({
    events: [...(made?.events ?? []), factDraft({ agent, id }, { type: "user.message", data }, lineage)],
    writes: made?.writes,
  })
}

/** Applies an answer, a cancellation or word from a relative, at once, whatever the session is busy with. */
const control = (live: Live, delivery: Delivery): Promise<void> => {
  const { entry } = delivery
  const input = decodeJson<Control>(entry.json)
  const queued = (): number =>
    input._tag === "End"
      ? Infinity
      : input._tag === "Cancel" && !live.state.turn
        ? takeable(live.state, live.spec.turnPolicy)
        : 0
  return live.withOrigins(queued, () => {
    const { turn, queue, children } = live.state
    const first = turn?.inputs[0] ?? queue[0]
    if (input._tag === "ChildEnded") {
      const result = childResult(live, input.result)
      const reports =
        children.some(({ sessionId, background }) => background && sessionId === input.sessionId) &&
        input.result.status !== "cancelled"
      // A subagent that was only waiting for this one will have no other turn in which to tell its own parent.
      const isLast = !first && children.length === 1 && live.reportsUnderWay.size === 0
      if (reports) live.reportsUnderWay.add(input.sessionId)
      live.apply({ ...input, result }, () => ({
        events: reports
          ? [backgroundReport(live, input.sessionId, result, input.principal)]
          : isLast
            ? abandoned(live)
            : [],
      }))
    } else if (input._tag === "Cancel" && !first) {
      // Between turns, what is at work is its subagents in the background.
      live.kernel.host.log.writer.record({ events: cancelChildren(live) })
    } else if (input._tag !== "Cancel" || (first && live.entryOf(first).seq < entry.seq)) {
      // A cancellation is not for a message that was sent after it.
      live.apply(input)
    }
    const needsWaking = !live.onChange && commandsOf(live.state).length > 0
    delivery.complete({ events: needsWaking ? [wakeDraft(live, childOf(entry))] : [] })
  })
}

const subscribers = (
  kernel: KernelService,
  spec: AgentSpec,
  sessions: LiveSessions,
  interests: ReadonlyArray<Interest>,
): Array<Subscriber> => {
  const { name } = spec
  const activations = new Set<Activation>()
  const messages = messageTopic(name)

  const subscriber = (
    label: string,
    work: (delivery: Delivery) => Promise<void>,
    ...topics: Array<Topic>
  ): Subscriber => ({
    name: AgentId.parse(label),
    interests: topics.map((topic) => ({ pattern: parsePattern(topic) })),
    from: "end",
    ordered: true,
    concurrency: QUICK_CONCURRENCY,
    rate: undefined,
    retry: parseRetry(),
    onDead: "skip",
    // Loops are stopped where events come in. A session's own events must all be handled.
    loop: { maxHops: Infinity, budget: Infinity },
    keyOf: (entry) => entry.key ?? "",
    run: (delivery) => void work(delivery).catch((error: unknown) => delivery.fail(EvaError.from(error))),
  })

  const activate = async (live: Live, delivery: Delivery): Promise<void> => {
    await live.withOrigins(
      () => 0,
      () => {},
    )
    if (delivery.draining) return delivery.release()
    const activation = new Activation(live, delivery)
    activations.add(activation)
    await activation.run(delivery.entry.topic === messages)
    activations.delete(activation)
  }

  const { from, loop, concurrency, rate } = spec.delivery
  return [
    {
      ...subscriber(name, (delivery) => route(kernel, spec, delivery)),
      interests,
      from,
      loop,
      ...kernel.invocations.hooks(name, `agent:${name}`),
    },
    subscriber(
      `eva:control:${name}`,
      (delivery) =>
        sessions.use(kernel, spec, delivery.key, (live) => {
          if (live.activations === 0) Object.assign(live, { kernel, spec })
          return control(live, delivery)
        }),
      controlTopic(name),
    ),
    {
      ...subscriber(
        `eva:turns:${name}`,
        (delivery) =>
          sessions.use(kernel, spec, delivery.key, (live) => {
            Object.assign(live, { kernel, spec }).activations++
            return activate(live, delivery).finally(() => live.activations--)
          }),
        messages,
        wakeTopic(name),
      ),
      concurrency,
      rate,
      whenDraining: () => activations.forEach((activation) => activation.drain()),
      whenReleased: () => sessions.forgetResting(),
      whenStopped: () => activations.forEach((activation) => activation.stop()),
    },
  ]
}

/** Every model that an agent may use. */
export const modelsOf = ({ model }: AgentSpec): ReadonlyArray<Model> =>
  isDynamic(model) ? Object.values(model.options) : listOf(model)

/** An agent on the bus: one subscription for events that come to it, one for its turns, and one for their control. */
export const agentResident = (spec: AgentSpec): Resident => ({
  name: spec.name,
  kind: "agent",
  internal: spec.isSubagent ? "a subagent, which only its parent calls" : undefined,
  on: spec.on,
  emits: spec.emits,
  grants: spec.grants,
  topics: spec.topics,
  details: {
    model: modelsOf(spec)
      .map(({ id }) => id)
      .join(" or "),
    tools: [...spec.tools.keys()],
  },
  checkInput: (input) =>
    typeof input === "string" && !spec.message ? parseMessage(input, spec.limits.messageBytes) : spec.events.fit(input),
  // Waking a parked turn is enough: the first thing that it does is look for its caller.
  whenCancelled: Effect.fnUntraced(function* ({ host: { log } }, request) {
    const filter = { topicPrefix: messageTopic(spec.name), where: (entry: Entry) => entry.causationId === request.id }
    for (let position = request.seq; position < log.writer.head;) {
      const { entries, through } = yield* log.reader.page(position, filter)
      if (entries[0]) return [wakeDraft({ agent: spec.name, id: entries[0].key! }, childOf(request))]
      position = through
    }
    return []
  }),
  open: Effect.fnUntraced(function* (kernel, interests) {
    for (const equipment of spec.equipment) if (equipment.open) yield* equipment.open(kernel)
    return subscribers(kernel, spec, yield* LiveSessions.of(kernel, spec.name), interests)
  }),
})
