import { parseTopic, type Topic } from "./Topic.ts"

// The topics and the subscriptions' names that belong to the runtime. They are part of the store's format.

/** Each opens a topic that goes on with a name, or with an agent and more. */
export const TOPICS = {
  action: "/eva/action/",
  budget: "/eva/budget/",
  control: "/eva/control/",
  dead: "/eva/dead/",
  invoke: "/eva/invoke/",
  permission: "/eva/permission/",
  resume: "/eva/resume/",
  run: "/eva/run/",
  schedule: "/eva/schedule/",
  timer: "/eva/timer/",
  wake: "/eva/wake/",
} as const

/** Where a response goes if its request names no `replyTo`. */
export const REPLY_TOPIC: Topic = parseTopic("/eva/reply")

/** Each opens the name of a subscription that the runtime makes for an agent or a capability. */
export const SUBSCRIPTIONS = {
  capability: "eva:capability:",
  control: "eva:control:",
  turns: "eva:turns:",
} as const
