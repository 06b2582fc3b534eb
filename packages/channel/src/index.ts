export * from "./Auth.ts"
export {
  basic,
  bearer,
  forwarded,
  githubSignature,
  none,
  offering,
  required,
  same,
  standardWebhooks,
} from "./Authenticators.ts"
export * from "./Channel.ts"
export * from "./Channels.ts"
export { type Command, type CommandContext, defineCommand, parseCommands } from "./Commands.ts"
export { HoldsConnections } from "./Connection.ts"
export { authTime, identify, type Identity } from "./Expiry.ts"
export * from "./Handover.ts"
export * from "./Jwt.ts"
export * from "./Origins.ts"
export { channelDefinition } from "./Outbound.ts"
export * from "./Spec.ts"
export { reminderDefinitions, type ReminderOptions } from "./Reminders.ts"
export { reminderTools } from "./ReminderTools.ts"
