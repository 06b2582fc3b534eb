import * as Command from "effect/cli/Command"
import * as Flag from "effect/cli/Flag"
import { lazily, optionalOperand, repeated, text, toggle } from "./Words.ts"

export const init = Command.make("init", {
  folder: optionalOperand("dir", "Where to put it, if not in the current folder"),
  agents: text("agents", 'Names for its agents, with commas between them; "assistant" unless given'),
  from: text("from", "A tarball or git URL of evabus to depend on, in place of the running copy"),
  install: Flag.Boolean("install").pipe(
    Flag.withDescription("Run npm install; --no-install only writes the files"),
    Flag.withDefault(true),
  ),
}).pipe(
  lazily(() => import("../commands/project/Init.ts")),
  Command.withDescription("Make a small project that runs without a key"),
  Command.withExamples([{ command: "eva init my-app" }, { command: "eva init desk --agents support,billing" }]),
)

export const build = Command.make("build").pipe(
  lazily(() => import("../commands/project/Build.ts")),
  Command.withDescription("Check that the project would start, without opening its store"),
  Command.withExamples([{ command: "EVA_ENV=production eva build", description: "With eva.production.yaml" }]),
)

export const types = Command.make("types", {
  check: toggle("check", "Write nothing, and fail if the file is out of date"),
}).pipe(
  lazily(() => import("../commands/project/Types.ts")),
  Command.withDescription("Write eva-env.d.ts, which gives the compiler the project's names and types"),
  Command.withExamples([{ command: "eva types" }, { command: "eva types --check", description: "In CI" }]),
)

export const reload = Command.make("reload").pipe(
  lazily(() => import("../commands/project/Reload.ts")),
  Command.withDescription("Have the daemon run the project's files as they are now, without stopping"),
  Command.withExamples([{ command: "git pull && eva reload", description: "If they have problems, nothing changes" }]),
)

const DEFAULT_PORT = 7420
const MAX_PORT = 65_535

const address = {
  port: Flag.Int("port").pipe(
    Flag.withAlias("p"),
    Flag.withDescription("The port to listen on; 0 picks a free one"),
    Flag.filter(
      (port) => port >= 0 && port <= MAX_PORT,
      () => `a port from 0 to ${MAX_PORT}`,
    ),
    Flag.withDefault(DEFAULT_PORT),
  ),
  host: text("host", "The address to listen on, if not 127.0.0.1"),
  allowedHosts: repeated("allowed-host", "A host name by which clients reach the daemon"),
}

export const dev = Command.make("dev", address).pipe(
  lazily(() => import("../commands/project/Dev.ts")),
  Command.withDescription("Serve the project, and reload it whenever a file is saved"),
  Command.withExamples([{ command: "eva dev" }]),
)

export const serve = Command.make("serve", {
  ...address,
  cluster: text("cluster", "Join the cluster on EVA_DATABASE_URL under this name, a HOST:PORT of this node's own"),
}).pipe(
  lazily(() => import("../commands/project/Serve.ts")),
  Command.withDescription("Run the project's actors and serve the HTTP API"),
  Command.withExamples([
    { command: "eva serve", description: "Serve the current folder; Ctrl-C finishes running work and stops" },
    { command: "eva serve --host 0.0.0.0 --allowed-host bus.internal", description: "Serve other machines" },
  ]),
)

export const info = Command.make("info").pipe(
  lazily(() => import("../commands/project/Info.ts")),
  Command.withDescription("Draw the wiring, and point out cycles, unheard topics and ignored files"),
  Command.withExamples([{ command: "eva info", description: "Ask the daemon, or read the folder if none is running" }]),
)

export const webConsole = Command.make("console").pipe(
  lazily(() => import("../commands/project/Console.ts")),
  Command.withDescription("Print a one-time link that signs in to the web console"),
  Command.withExamples([{ command: "eva console" }, { command: 'open "$(eva console)"', description: "On macOS" }]),
)

export const evaluate = Command.make("eval", {
  filter: optionalOperand("filter", "Run only the evals whose names hold this text"),
  junit: text("junit", "A file to write a JUnit report to"),
}).pipe(
  lazily(() => import("../commands/project/Eval.ts")),
  Command.withDescription("Run the evals in evals/, each on a store of its own"),
  Command.withExamples([{ command: "eva eval" }, { command: "eva eval refund --junit reports/evals.xml" }]),
)
