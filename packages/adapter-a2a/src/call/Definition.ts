import { type FindingsAt, missingPeer } from "@evabus/agent-runtime"
import { expectHttpUrl, expectText, expectTexts, invalid, parseMillis } from "@evabus/core"
import { EventLog } from "@evabus/eventbus"
import { Executor } from "@evabus/scheduler"
import { defineTool, type Equipment, type SessionOptions, type ToolContext } from "@evabus/session"
import {
  checkCredentials,
  type ConnectionOptions,
  connectionParsers,
  defineHook,
  type Hook,
  Login,
  Logins,
} from "@evabus/toolbox"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import { driver, SEND, Send, WAIT, Wait } from "./Driver.ts"
import type { Caller, Settings } from "./Steps.ts"

/** A link to sign in reaches the user as a question. A task that fails or is rejected gives the parent an error result. */
export interface A2aAgentOptions extends Pick<ConnectionOptions, "headers" | "getToken" | "oauth" | "per"> {
  /** Tells the parent's model what to ask of it. */
  readonly description: string
  /** Of its card, if that ends in `.json`. Otherwise the card is at `.well-known/agent-card.json` under it. */
  readonly url: string
  /** Origins beside that of `url` to which its card may send requests, and so the credentials. */
  readonly origins?: ReadonlyArray<string> | undefined
  /** How long it may work on a message before its task is cancelled. Defaults to 1 hour. */
  readonly timeout?: Duration.Input | undefined
}

/** Each question takes three steps. */
const MAX_STEPS = 1000
/** Above what `Steps.ts` cuts an answer to, even once that is escaped as JSON. */
const MAX_RESULT_BYTES = 8 * 1024 * 1024

const cardUrlOf = (given: string): string => {
  expectHttpUrl("url", given)
  const url = new URL(given)
  if (!url.pathname.endsWith(".json")) url.pathname = `${url.pathname.replace(/\/$/u, "")}/.well-known/agent-card.json`
  return url.href
}

const { headers, getToken, oauth, per } = connectionParsers

const parsers = {
  headers,
  getToken,
  oauth,
  per,
  description: (description: string) => expectText("description", description),
  url: cardUrlOf,
  origins(origins: ReadonlyArray<string> = []) {
    expectTexts("origins", origins)
    return origins.map((origin) => (expectHttpUrl("Each of origins", origin), new URL(origin).origin))
  },
  timeout: (timeout: Duration.Input = "1 hour") => parseMillis("timeout", timeout),
}

/** What makes an agent out of a remote one. */
interface Parts {
  readonly options: SessionOptions & { readonly hooks?: Readonly<Record<string, Hook>> }
  readonly equipment: ReadonlyArray<Equipment>
}

/** Checks a remote agent's options, and gives the model, tools and hook of the subagent that stands for it. */
export const equipRemote = (
  given: A2aAgentOptions,
  { findings, path, agent, ...host }: FindingsAt & { agent: string; data: string; env: NodeJS.ProcessEnv },
): Parts => {
  const options: SessionOptions = {
    description: given?.description || agent,
    model: driver,
    compaction: false,
    limits: { stepsPerTurn: MAX_STEPS, toolResultBytes: MAX_RESULT_BYTES, requestFileBytes: 1 },
  }
  const parsed = findings.parse(path, given, parsers)
  const server = findings.at(...path)(undefined, () => {
    const missing = missingPeer("@a2a-js/sdk", "An A2A agent")
    if (missing) throw invalid(missing)
    const endpoint = parsed && { urls: [parsed.url] }
    return endpoint && { agent, name: "a2a", endpoint, options: checkCredentials(given, endpoint, host.env) }
  })
  if (!parsed || !server) return { options, equipment: [] }

  const logins = new Logins([server], host, (...parts) => new Login(...parts))
  /** Set when the equipment opens. */
  let runtime: Pick<Caller, "log" | "executor">
  const settings: Settings = { cardUrl: parsed.url, origins: parsed.origins, timeoutMillis: parsed.timeout }
  const caller = (): Caller => ({ ...runtime, ...settings, loginOf: (turn) => logins.of(server, turn) })
  const steps = (): Promise<typeof import("./Steps.ts")> => import("./Steps.ts")

  const tools = {
    [SEND]: defineTool({
      description: "Sends a message to the remote agent.",
      inputSchema: Send,
      // A run that was cut off is followed by one that first looks for the message.
      idempotent: true,
      execute: async (input, ctx: ToolContext) => (await steps()).send(caller(), input, ctx),
    }),
    [WAIT]: defineTool({
      description: "Waits for the remote agent's task.",
      inputSchema: Wait,
      risk: "read",
      idempotent: true,
      execute: async (input, ctx: ToolContext) => (await steps()).wait(caller(), input, ctx),
    }),
  }
  const cancel = defineHook({
    on: "turn.completed",
    async handle({ data, sessionId }, ctx) {
      if (data.stopReason !== "final") await (await steps()).cancel(caller(), sessionId, ctx.signal)
    },
  })
  const equipment: Equipment = {
    open: Effect.gen(function* () {
      runtime = { log: yield* EventLog, executor: yield* Executor }
      yield* logins.open
    }),
    probes: {
      async "remote agent"() {
        const login = logins.forProbe(server)
        return typeof login === "string" ? ["warning", login] : ["ok", await (await steps()).probe(settings, login)]
      },
    },
  }
  return { options: { ...options, tools, hooks: { cancel } }, equipment: [equipment] }
}
