export { loadLuaActor } from "@evabus/adapter-lua"
export {
  defineMcpConnection,
  type McpConnection,
  type McpConnectionOptions,
  type McpServerOptions,
} from "@evabus/adapter-mcp"
export { type ProviderConfig, scriptedModel } from "@evabus/adapter-models"
export { defineOpenApiConnection, type OpenApiConnection, type OpenApiConnectionOptions } from "@evabus/adapter-openapi"
export {
  type Backend as SandboxBackend,
  defineSandbox,
  type SandboxDefinition,
  type SandboxOptions,
} from "@evabus/adapter-sandbox"
export { defineInstrumentation, type Instrumentation, type Span } from "@evabus/adapter-telemetry"
export { restoreBackup, type RestoreOptions, verifyBackup } from "@evabus/admin"
export {
  type Actor,
  type ActorContext,
  type ActorEvent,
  type ActorOptions,
  type Capability,
  type CapabilityContext,
  defineActor,
  defineCapability,
  defineTopic,
  type EventOf,
  notRun,
  type Register,
  type Route,
  type StepContext,
  type Timer,
  type TypedTopic,
  type WorkerOptions,
} from "@evabus/agent-runtime"
export {
  type Auth,
  type Authenticator,
  basic,
  bearer,
  type CallableRoute,
  type Channel,
  type ChannelArgs,
  type ChannelOptions,
  type ChannelSession,
  defineChannel,
  DELETE,
  forwarded,
  GET,
  githubSignature,
  jwt,
  none,
  oidc,
  type OutboundContext,
  PATCH,
  POST,
  PUT,
  type Reply,
  type RouteArgs,
  standardWebhooks,
} from "@evabus/channel"
export {
  type Activity,
  type AdminCalls,
  type BackupReport,
  type Checkup,
  type ContentPart,
  type DeadLetter,
  type DeadLetterPage,
  type Deleted,
  emptySession,
  type Estate,
  type Eva,
  EvaError,
  type Event,
  foldSession,
  type HistoryPage,
  type Info,
  type InputRequest,
  type Instance,
  type InvokeResponse,
  isEvaError,
  type Json,
  type Lease,
  type MessageReceipt,
  type Note,
  type Paged,
  type PendingTimer,
  type Principal,
  type Pruned,
  type Receipt,
  type RetentionRule,
  type Session,
  type SessionEvent,
  type SessionGrant,
  type SessionState,
  type SessionSummary,
  type Status,
  type TokenInfo,
  type TurnResult,
  type TurnStream,
  type WaitingInput,
} from "@evabus/core"
export { always, type ApprovalRule, never, once, type Rules } from "@evabus/policy"
export { defineSchedule, type ScheduleDefinition, type ScheduleOptions } from "@evabus/scheduler"
export {
  type CommandResult,
  defineDynamic,
  defineInstructions,
  defineState,
  defineTool,
  type Dynamic,
  type Instructions,
  type Model,
  type ModelReply,
  type ModelRequest,
  type Sandbox,
  type SessionValue,
  type Tool,
  type ToolContext,
  type TurnContext,
  untrusted,
} from "@evabus/session"
export {
  defineExtension,
  defineHook,
  defineMemory,
  defineSkill,
  type DisabledTool,
  disableTool,
  type Extension,
  type Hook,
  type HookEvent,
  type Memory,
  type Skill,
} from "@evabus/toolbox"
export { type Agent, defineAgent } from "./Agents.ts"
export type { AdapterOptions, Probe } from "./Capabilities.ts"
export { examineProject } from "./Doctor.ts"
export type { AgentOptions } from "./Equip.ts"
export { createRuntime, type ListenOptions, type Runtime } from "./Runtime.ts"
export { inspectProject, probeProject, type RuntimeOptions } from "./Setup.ts"
export { type MoveOptions, moveStore, type Progress as MoveProgress } from "./Store.ts"
