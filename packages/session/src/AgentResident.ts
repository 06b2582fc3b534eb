import { type ActorDefinition, Kernel, type KernelService, listOf } from "@evabus/agent-runtime"
import { AgentId, childOf, EvaError, parsePattern, type Topic } from "@evabus/core"
import { type Delivery, type Interest, parseRetry, type Subscriber } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { Activation } from "./Activation.ts"
import { control } from "./Control.ts"
import { isDynamic } from "./Dynamic.ts"
import { receive } from "./Inbox.ts"
import type { Live } from "./Live.ts"
import { LiveSessions } from "./LiveSessions.ts"
import { parseMessage } from "./Messages.ts"
import type { Model } from "./Model.ts"
import { controlTopic, messageTopic, wakeDraft, wakeTopic } from "./Records.ts"
import { messageFrom } from "./Retry.ts"
import type { AgentSpec } from "./Spec.ts"

/** For the subscriptions that only pass things on, each in an instant. */
const QUICK_CONCURRENCY = 128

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
    run: (delivery) =>
      void work(delivery).catch((error: unknown) => delivery.end({ _tag: "Fail", error: EvaError.from(error) })),
  })

  const activate = async (live: Live, delivery: Delivery): Promise<void> => {
    await live.withOrigins()
    if (delivery.draining) return delivery.end({ _tag: "Release" })
    const activation = new Activation(live, delivery)
    activations.add(activation)
    await activation.run(delivery.entry.topic === messages)
    activations.delete(activation)
  }

  const { from, loop, concurrency, rate } = spec.delivery
  return [
    {
      ...subscriber(name, (delivery) => receive(kernel, spec, delivery)),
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
export const agentDefinition = (spec: AgentSpec): ActorDefinition => ({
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
  whenCancelled: (log, request) =>
    Effect.map(messageFrom(log, spec.name, request, request.seq), (message) =>
      message ? [wakeDraft({ agent: spec.name, id: message.key! }, childOf(request))] : [],
    ),
  open: Effect.fnUntraced(function* (interests) {
    const kernel = yield* Kernel
    for (const equipment of spec.equipment) if (equipment.open) yield* equipment.open
    return subscribers(kernel, spec, yield* LiveSessions.of(kernel, spec.name), interests)
  }),
})
