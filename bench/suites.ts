import { features } from "./features/Shapes.ts"
import { shapes } from "./wide/Shapes.ts"

export interface Contender {
  readonly name: string
  /** The module that holds its steps, from `bench/`. */
  readonly file: string
  /** Exported functions, run in order, each in a fresh process, in one temporary folder. */
  readonly steps: ReadonlyArray<string>
  /** Whether its processes get a network of their own, which has only loopback. That takes `bwrap`. */
  readonly isolated?: boolean
  /** Whether each of its syncs takes 2 ms longer. That takes Linux and `cc`. */
  readonly slowDisk?: boolean
  /** What it is made of, where it is not evabus: npm packages, a program that must be on PATH, and its package in Debian. */
  readonly peer?: { readonly packages: ReadonlyArray<string>; readonly program?: string; readonly debian?: string }
}

export interface Column {
  readonly metric: string
  readonly title: string
  readonly decimals: number
  /** Rows that each row's figure is also given as a multiple of. */
  readonly against?: ReadonlyArray<string>
}

export interface Suite {
  readonly name: string
  readonly runs: number
  readonly needsModel: boolean
  readonly contenders: ReadonlyArray<Contender>
  readonly columns: ReadonlyArray<Column>
}

const nats = { packages: ["@nats-io/jetstream"], program: "nats-server" }
const bullmq = { packages: ["bullmq"], program: "redis-server" }
const langgraph = { packages: ["@langchain/langgraph", "@langchain/langgraph-checkpoint-sqlite", "better-sqlite3"] }
const mastra = { packages: ["@mastra/core", "@mastra/memory", "@mastra/libsql"] }
const eve = { packages: ["eve", "ai"], program: "bwrap", debian: "bubblewrap" }
const restate = { packages: ["@restatedev/restate-server", "@restatedev/restate-sdk"] }

const startUp: ReadonlyArray<Column> = [
  { metric: "readyMillis", title: "ready, ms", decimals: 0, against: ["empty store"] },
  { metric: "idleRssMegabytes", title: "RSS once ready, MB", decimals: 0, against: ["empty store"] },
]

const interfaces = ["library", "http", "client", "cli"]

export const suites: ReadonlyArray<Suite> = [
  {
    name: "bus",
    runs: 3,
    needsModel: false,
    contenders: [
      { name: "evabus", file: "bus/evabus.ts", steps: ["embedded"] },
      { name: "jetstream", file: "bus/jetstream.ts", steps: ["plain"], peer: nats },
      { name: "evabus-daemon", file: "bus/evabus.ts", steps: ["daemon"] },
      { name: "evabus-slow-disk", file: "bus/evabus.ts", steps: ["embedded"], slowDisk: true },
      { name: "jetstream-ids", file: "bus/jetstream.ts", steps: ["withIds"], peer: nats },
      { name: "evabus-state-ids", file: "bus/evabus.ts", steps: ["withStateAndIds"] },
      { name: "bullmq", file: "bus/bullmq.ts", steps: ["synced"], peer: bullmq },
    ],
    columns: [
      { metric: "eventsPerSecond", title: "events/s", decimals: 0, against: ["jetstream", "jetstream-ids", "bullmq"] },
      { metric: "aloneEventsPerSecond", title: "one publisher, events/s", decimals: 0, against: ["jetstream"] },
      { metric: "deliveryMillis", title: "publish to handler, ms", decimals: 2, against: ["bullmq"] },
    ],
  },
  {
    name: "requests",
    runs: 3,
    needsModel: false,
    contenders: [
      { name: "evabus-daemon", file: "requests/servers.ts", steps: ["daemon"] },
      { name: "node-http", file: "requests/servers.ts", steps: ["bare"], peer: { packages: [] } },
      { name: "evabus-embedded", file: "requests/servers.ts", steps: ["embedding"] },
      { name: "evabus-slow-disk", file: "requests/servers.ts", steps: ["daemon"], slowDisk: true },
    ],
    columns: [{ metric: "eventsPerSecond", title: "events/s", decimals: 0, against: ["node-http"] }],
  },
  {
    name: "steps",
    runs: 3,
    needsModel: false,
    contenders: [
      // No setting keeps Restate from asking GitHub for its latest release. evabus gets the same network, to compare.
      { name: "evabus-daemon", file: "steps/evabus.ts", steps: ["daemon"], isolated: true },
      { name: "restate", file: "steps/restate.ts", steps: ["overHttp"], peer: restate, isolated: true },
      { name: "evabus-slow-disk", file: "steps/evabus.ts", steps: ["daemon"], isolated: true, slowDisk: true },
      { name: "evabus-0-steps", file: "steps/evabus.ts", steps: ["noStep"] },
      { name: "evabus-3-steps", file: "steps/evabus.ts", steps: ["threeSteps"] },
      { name: "evabus-10-steps", file: "steps/evabus.ts", steps: ["tenSteps"] },
    ],
    columns: [
      { metric: "callsPerSecond1", title: "HTTP, calls/s: 1 caller", decimals: 0, against: ["restate"] },
      { metric: "callsPerSecond64", title: "64 callers", decimals: 0, against: ["restate"] },
      { metric: "callsPerSecond256", title: "256 callers", decimals: 0, against: ["restate", "evabus-daemon"] },
      { metric: "embeddedCallsPerSecond", title: "embedded, calls/s: 64 callers", decimals: 0 },
      { metric: "loneSyncs", title: "syncs of a lone call", decimals: 0 },
    ],
  },
  {
    name: "workflows",
    runs: 3,
    needsModel: false,
    contenders: [
      { name: "evabus-daemon", file: "workflows/evabus.ts", steps: ["daemon"], isolated: true },
      { name: "restate", file: "workflows/restate.ts", steps: ["overHttp"], peer: restate, isolated: true },
    ],
    columns: [
      { metric: "callsPerSecond1", title: "HTTP, runs/s: 1 caller", decimals: 0, against: ["restate"] },
      { metric: "callsPerSecond64", title: "64 callers", decimals: 0, against: ["restate"] },
      { metric: "callsPerSecond256", title: "256 callers", decimals: 0, against: ["restate"] },
    ],
  },
  {
    name: "postgres",
    runs: 3,
    needsModel: false,
    contenders: [
      { name: "evabus", file: "postgres/evabus.ts", steps: ["embedded"] },
      { name: "pg-boss", file: "postgres/pgboss.ts", steps: ["batched"], peer: { packages: ["pg-boss"] } },
      { name: "evabus-state-ids", file: "postgres/evabus.ts", steps: ["withStateAndIds"] },
      { name: "dbos", file: "postgres/dbos.ts", steps: ["workflows"], peer: { packages: ["@dbos-inc/dbos-sdk"] } },
    ],
    columns: [
      { metric: "eventsPerSecond", title: "events/s", decimals: 0, against: ["pg-boss", "dbos"] },
      { metric: "aloneEventsPerSecond", title: "one publisher, events/s", decimals: 0, against: ["pg-boss", "dbos"] },
    ],
  },
  {
    name: "cluster",
    runs: 1,
    needsModel: false,
    contenders: [
      { name: "one-node", file: "postgres/evabus.ts", steps: ["oneNode"] },
      { name: "two-nodes", file: "postgres/evabus.ts", steps: ["twoNodes"] },
    ],
    columns: [{ metric: "eventsPerSecond", title: "events/s", decimals: 0, against: ["one-node"] }],
  },
  {
    name: "backlog",
    runs: 1,
    needsModel: false,
    contenders: [{ name: "evabus", file: "scale/backlog.ts", steps: ["fill", "drainServed", "drain", "start"] }],
    columns: [
      { metric: "servedSeconds", title: "eva serve: drain, s", decimals: 1 },
      { metric: "servedRssMegabytes", title: "peak RSS, MB", decimals: 0 },
      { metric: "drainSeconds", title: "embedded: drain, s", decimals: 1 },
      { metric: "peakRssMegabytes", title: "peak RSS, MB", decimals: 0 },
      ...startUp,
    ],
  },
  {
    name: "retry",
    runs: 1,
    needsModel: false,
    contenders: [{ name: "evabus", file: "scale/retry.ts", steps: ["fill", "retry"] }],
    columns: [
      { metric: "medianMillis", title: "a publish: p50, ms", decimals: 1 },
      { metric: "p99Millis", title: "p99, ms", decimals: 1 },
      { metric: "slowestMillis", title: "slowest, ms", decimals: 0 },
      { metric: "seconds", title: "took, s", decimals: 2 },
    ],
  },
  {
    name: "fairness",
    runs: 1,
    needsModel: false,
    contenders: [{ name: "evabus", file: "scale/tenants.ts", steps: ["flood", "restart"] }],
    columns: [
      { metric: "slowestStartMillis", title: "another tenant's slowest start, ms", decimals: 0 },
      { metric: "peakRssMegabytes", title: "peak RSS, MB", decimals: 0 },
      { metric: "readyMillis", title: "ready, ms", decimals: 0 },
    ],
  },
  {
    name: "tenants",
    runs: 1,
    needsModel: false,
    contenders: [
      { name: "no-tenants", file: "scale/tenants.ts", steps: ["none"] },
      { name: "10-tenants", file: "scale/tenants.ts", steps: ["ten"] },
      { name: "10000-tenants", file: "scale/tenants.ts", steps: ["tenThousand"] },
    ],
    columns: [
      { metric: "eventsPerSecond", title: "events/s", decimals: 0, against: ["no-tenants", "10-tenants"] },
      {
        metric: "backlogEventsPerSecond",
        title: "through a backlog, events/s",
        decimals: 0,
        against: ["no-tenants", "10-tenants"],
      },
    ],
  },
  {
    name: "watchers",
    runs: 3,
    needsModel: false,
    contenders: ["idle", "busy", "client", "connections"].map((name) => ({
      name,
      file: "scale/watchers.ts",
      steps: [name],
    })),
    columns: [
      { metric: "unwatchedPerSecond", title: "unwatched, events/s", decimals: 0 },
      { metric: "watchedPerSecond", title: "watched, events/s", decimals: 0 },
      { metric: "costPercent", title: "fewer events, %", decimals: 1 },
      { metric: "cpuPercent", title: "more CPU an event, %", decimals: 1 },
      { metric: "valuesPerSecond", title: "values/s", decimals: 0 },
      { metric: "lagMillis", title: "the last value's lag, ms", decimals: 0 },
    ],
  },
  {
    name: "find",
    runs: 1,
    needsModel: false,
    contenders: [
      { name: "sqlite", file: "scale/find.ts", steps: ["sqlite"] },
      { name: "postgres", file: "scale/find.ts", steps: ["postgres"] },
    ],
    columns: [
      { metric: "firstMillis", title: "first, ms", decimals: 1 },
      { metric: "medianMillis", title: "median, ms", decimals: 1 },
      { metric: "stallMillis", title: "slowest other request, ms", decimals: 1 },
    ],
  },
  {
    name: "wide",
    runs: 1,
    needsModel: false,
    contenders: [
      ...Object.keys(shapes).map((name) => ({
        name,
        file: "wide/steps.ts",
        steps: interfaces,
      })),
      { name: "transfer", file: "wide/steps.ts", steps: ["transfer"] },
    ],
    columns: [
      { metric: "small.millis", title: "a tenth, ms", decimals: 0 },
      { metric: "large.millis", title: "full, ms", decimals: 0 },
      { metric: "growth", title: "×", decimals: 1 },
      { metric: "small.serverMegabytes", title: "peak RSS: a tenth, MB", decimals: 0 },
      { metric: "large.serverMegabytes", title: "full, MB", decimals: 0 },
      { metric: "small.cliMegabytes", title: "the CLI's: a tenth, MB", decimals: 0 },
      { metric: "large.cliMegabytes", title: "full, MB", decimals: 0 },
    ],
  },
  {
    name: "features",
    runs: 1,
    needsModel: false,
    contenders: Object.keys(features).flatMap((name) => [
      { name, file: "features/steps.ts", steps: ["sqlite"] },
      { name: `${name}-postgres`, file: "features/steps.ts", steps: ["postgres"] },
    ]),
    columns: interfaces.flatMap((name) => [
      { metric: `${name}.large.millis`, title: `${name}, ms`, decimals: 0 },
      { metric: `${name}.growth`, title: "×", decimals: 1 },
    ]),
  },
  {
    name: "turns",
    runs: 3,
    needsModel: true,
    contenders: [
      { name: "evabus", file: "turns/evabus.ts", steps: ["embedded"] },
      { name: "langgraph", file: "turns/langgraph.ts", steps: ["everyStep"], peer: langgraph },
      { name: "mastra", file: "turns/mastra.ts", steps: ["wholeHistory"], peer: mastra },
      { name: "mastra-last-10", file: "turns/mastra.ts", steps: ["lastMessages"], peer: mastra },
      { name: "evabus-daemon", file: "turns/evabus.ts", steps: ["daemon"] },
      { name: "eve", file: "turns/eve.ts", steps: ["overHttp"], peer: eve },
      { name: "evabus-slow-disk", file: "turns/evabus.ts", steps: ["embedded"], slowDisk: true },
      { name: "langgraph-exit", file: "turns/langgraph.ts", steps: ["onExit"], peer: langgraph },
      { name: "openai", file: "turns/openai.ts", steps: ["bare"], peer: { packages: ["openai"] } },
    ],
    columns: [
      { metric: "aloneMillis", title: "p50 alone, ms", decimals: 1 },
      { metric: "turnsPerSecond", title: "turns/s, 16 at once", decimals: 0, against: ["langgraph", "mastra", "eve"] },
      { metric: "lateTurnMillis", title: "turn 100, ms", decimals: 1, against: ["mastra"] },
      { metric: "kilobytesPerTurn", title: "disk a turn, kB", decimals: 1 },
    ],
  },
  {
    name: "start",
    runs: 3,
    needsModel: true,
    contenders: [
      { name: "evabus-daemon", file: "turns/evabus.ts", steps: ["start"] },
      { name: "eve", file: "turns/eve.ts", steps: ["start"], peer: eve },
    ],
    columns: [
      { metric: "readyMillis", title: "ready, ms", decimals: 0, against: ["eve"] },
      { metric: "idleRssMegabytes", title: "RSS once ready, MB", decimals: 0, against: ["eve"] },
      { metric: "firstTurnMillis", title: "first turn, ms", decimals: 0, against: ["eve"] },
      { metric: "usedRssMegabytes", title: "RSS after it, MB", decimals: 0, against: ["eve"] },
    ],
  },
  {
    name: "reach",
    runs: 1,
    needsModel: false,
    contenders: [
      { name: "webhook", file: "reach/webhook.ts", steps: ["toTopic"] },
      { name: "slack-ack", file: "reach/webhook.ts", steps: ["slackAck"] },
      { name: "slack-reply", file: "reach/webhook.ts", steps: ["slackReply"] },
      { name: "turn-client", file: "reach/mcp.ts", steps: ["plain"] },
      { name: "acp-stdio", file: "reach/acp.ts", steps: ["stdio"] },
      { name: "mcp-stdio", file: "reach/mcp.ts", steps: ["stdio"] },
      { name: "mcp-http", file: "reach/mcp.ts", steps: ["http"] },
      { name: "function-capability", file: "reach/capability.ts", steps: ["inProcess"] },
      { name: "process-capability", file: "reach/capability.ts", steps: ["spawned"] },
      { name: "bare-spawn", file: "reach/capability.ts", steps: ["bare"] },
      { name: "lua-actor", file: "reach/lua.ts", steps: ["lua"] },
      { name: "typescript-actor", file: "reach/lua.ts", steps: ["typeScript"] },
    ],
    columns: [
      { metric: "aloneMillis", title: "p50 alone, ms", decimals: 1 },
      { metric: "callsPerSecond", title: "a second, 16 at once", decimals: 0 },
      { metric: "cpuMillis", title: "CPU a call, ms", decimals: 2 },
    ],
  },
  {
    name: "sessions",
    runs: 1,
    needsModel: false,
    contenders: [
      { name: "5000-turns", file: "scale/sessions.ts", steps: ["turns"] },
      { name: "100-photos", file: "scale/sessions.ts", steps: ["photos"] },
      { name: "3-pdfs", file: "scale/sessions.ts", steps: ["documents"] },
    ],
    columns: [
      { metric: "peakRssMegabytes", title: "peak RSS, MB", decimals: 0 },
      { metric: "newMillis", title: "after a restart, ms: a new session's turn", decimals: 0 },
      { metric: "firstMillis", title: "this session's first", decimals: 0 },
      { metric: "secondMillis", title: "its second", decimals: 0 },
    ],
  },
  {
    name: "waiting",
    runs: 1,
    needsModel: false,
    contenders: [{ name: "evabus", file: "scale/waiting.ts", steps: ["fill", "start"] }],
    columns: [...startUp, { metric: "wakeMillis", title: "waking one run, ms", decimals: 2 }],
  },
  {
    name: "parked",
    runs: 1,
    needsModel: true,
    contenders: [{ name: "evabus", file: "scale/parked.ts", steps: ["fill", "start"] }],
    columns: startUp,
  },
]
