// The entry point of "evabus/effect": the layers, and the services that they need and provide.
export { layerSqlite } from "@evabus/adapter-sqlite"
export { Admin } from "@evabus/admin"
export { Bus, Invocations, layerBus, layerRuns } from "@evabus/agent-runtime"
export { operator } from "@evabus/core"
export { Database, EventLog, KeyValue } from "@evabus/eventbus"
export { Executor, Rpc, Scheduler, type SchedulerServices, Subscriptions, Timers } from "@evabus/scheduler"
export { Sessions, Tokens } from "@evabus/session"
export { type LayerOptions, layerRuntime, type RuntimeServices } from "./Layers.ts"
