import { expectFunction, type Findings, type FindingsAt, oneOf, type Problem } from "@evabus/agent-runtime"
import {
  AgentId,
  asGiven,
  didYouMean,
  encodeJson,
  expectTexts,
  invalid,
  parseCount,
  parseFields,
  type Parsers,
  parseTopic,
  quote,
  type Topic,
} from "@evabus/core"
import { parseRetry } from "@evabus/scheduler"
import { expectEventType } from "@evabus/session"
import { type Authenticator, parseAuth } from "./Auth.ts"
import { type Channel, type ChannelOptions, isChannel, type Route } from "./Channel.ts"
import type { Commands } from "./Commands.ts"
import { isOriginList } from "./Origins.ts"

/** Leaves room for the prefix of its subscriber's name. */
const MAX_NAME_CHARACTERS = 120

export interface ChannelAgent {
  readonly name: string
  readonly description: string | undefined
  readonly commands: Commands
}

/** A channel that has been checked. */
export interface ChannelSpec {
  /** `<agent>.<file>` for an agent's channel. */
  readonly name: AgentId
  /** The agent that it belongs to, or else the first of its option `agents`. */
  readonly agent: ChannelAgent | undefined
  /** All that it can reach, with `agent` first. */
  readonly agents: ReadonlyArray<ChannelAgent>
  readonly definition: Channel
  readonly auth: ReadonlyArray<Authenticator>
  readonly path: Problem["path"]
  /** By agent, where approvals go that belong to no address. */
  readonly approvalTargets: Map<string, unknown>
}

export const subscriberOf = ({ name }: ChannelSpec): AgentId => AgentId.parse(`channel:${name}`)

export const channelTopic = ({ name }: ChannelSpec, kind: "bind" | "receive" | "reached"): Topic =>
  parseTopic(`/eva/channel/${name}/${kind}`)

const checkRoute = (route: Route<unknown>): void => {
  parseFields(
    "A route",
    { ...route },
    {
      method: asGiven,
      path: asGiven,
      handle: (handle) => expectFunction("A route's handler", handle, true),
    },
  )
  if (!/^(?:\/|(?:\/(?::\w+|[\w.~-]+))+)$/u.test(route.path))
    throw invalid(`The path ${quote(String(route.path))} must look like /hooks/:name.`)
  if (/^\/(?:v1|mcp|acp|a2a|console|metrics)(?:\/|$)|^\/:/u.test(route.path)) {
    throw invalid(`The path ${quote(route.path)} could hide one of the daemon's own. Start it with a word of your own.`)
  }
}

const channelParsers = {
  connect: (connect) => expectFunction("connect", connect),
  progress: (progress) => expectFunction("progress", progress),
  routes(routes = []) {
    if (!Array.isArray(routes)) throw invalid(`routes must be a list, such as [POST("/hook", handler)].`)
    routes.forEach(checkRoute)
  },
  deliver: (deliver) => expectFunction("deliver", deliver),
  receive: (receive) => expectFunction("receive", receive),
  reauthorize: (reauthorize) => expectFunction("reauthorize", reauthorize),
  fetchFile: (fetchFile) => expectFunction("fetchFile", fetchFile),
  events(events = {}) {
    for (const [type, handler] of Object.entries(events)) {
      expectEventType(type)
      expectFunction(`events["${type}"]`, handler)
    }
  },
  state: (state) => encodeJson("state", state, Infinity),
  turnPolicy: (policy = "queue") => oneOf("turnPolicy", policy, ["queue", "merge", "steer"]),
  retry: parseRetry,
  uploadPolicy: (policy = {}) =>
    parseFields("uploadPolicy", policy, {
      maxBytes: (bytes) => parseCount("uploadPolicy.maxBytes", bytes ?? 1),
      mediaTypes: (types) => expectTexts("uploadPolicy.mediaTypes", types),
    }),
  cors(cors) {
    if (cors === undefined) return
    parseFields("cors", cors, {
      origins(origins) {
        if (origins === "*" || isOriginList(origins)) return
        throw invalid(`cors.origins must be "*", or a list such as ["https://app.example"].`)
      },
      headers: (headers) => expectTexts("cors.headers", headers),
    })
  },
} satisfies Parsers<Omit<ChannelOptions<unknown, unknown>, "auth" | "agents">>

export const findAgent = (known: ReadonlyArray<ChannelAgent>, wanted: string, what: string): ChannelAgent => {
  const found = known.find(({ name }) => name === wanted)
  if (found) return found
  const names = known.map(({ name }) => name)
  throw invalid(`${quote(String(wanted))} is not one of ${what} agents.${didYouMean(String(wanted), names)}`)
}

/** `known` are the project's agents. */
export const parseChannel = (
  name: AgentId,
  { own, known }: { readonly own?: ChannelAgent | undefined; readonly known: ReadonlyArray<ChannelAgent> },
  definition: Channel,
  { findings, path }: FindingsAt,
): ChannelSpec | undefined => {
  const options = findings.at(...path)(undefined, () => {
    if (name.length > MAX_NAME_CHARACTERS)
      throw invalid(`A channel's name has at most ${MAX_NAME_CHARACTERS} characters, with its agent's.`)
    if (isChannel(definition)) return definition.options
    throw invalid("This is not a channel. Make one with defineChannel({ auth, routes }).")
  })
  if (!options) return undefined
  const parsed = findings.parse(path, options, {
    auth: (auth) => (auth === undefined && options.connect && !options.routes?.length ? [] : parseAuth(auth)),
    agents(names = []) {
      if (!Array.isArray(names)) throw invalid("agents must be a list of agents' names.")
      return [...new Set([...(own ? [own] : []), ...names.map((each) => findAgent(known, each, "the project's"))])]
    },
    ...channelParsers,
  })
  if (!parsed) return undefined
  const { auth, agents } = parsed
  return { name, agent: agents[0], agents, definition, auth, path, approvalTargets: new Map() }
}

/** The channel that a definition or a name stands for. Those of `agent` come first, and go by their short names too. */
export const findChannel = (channels: ReadonlyArray<ChannelSpec>, wanted: unknown, agent?: string): ChannelSpec => {
  const own = channels.filter((spec) => agent !== undefined && spec.agent?.name === agent)
  const found =
    own.find(({ name }) => typeof wanted === "string" && name === `${agent}.${wanted}`) ??
    [...own, ...channels].find(({ name, definition }) => name === wanted || definition === wanted)
  if (found) return found
  if (typeof wanted !== "string") throw invalid("That channel is not one of this project's. Add it to channels.")
  const names = [...own.map(({ name }) => name.slice(`${agent}.`.length)), ...channels.map(({ name }) => name)]
  throw invalid(`There is no channel ${quote(wanted)}.${didYouMean(wanted, names)}`)
}

/** Notes each name or route that is taken twice, and outbound code that no session could ever reach. */
export const checkChannels = (channels: ReadonlyArray<ChannelSpec>, findings: Findings): void => {
  const taken = new Map<string, string>()
  for (const spec of channels) {
    const { name, agent, approvalTargets, path } = spec
    const { routes = [], cors, deliver, events } = spec.definition.options
    const report = (message: string, ...option: Array<string>): void =>
      void findings.problems.push({ path: [...path, ...option], message })

    if (channels.find((other) => other.name === name) !== spec) report(`Two channels are named ${name}. Rename one.`)
    if (!agent && approvalTargets.size === 0 && (deliver || events))
      report("No session would reach this. Move it into an agent's channels.", deliver ? "deliver" : "events")
    const preflights = [...new Set(cors ? routes.map((route) => route.path) : [])].map((each) => `OPTIONS ${each}`)
    for (const route of [...routes.map((each) => `${each.method} ${each.path}`), ...preflights]) {
      const shape = route.replaceAll(/:\w+/gu, ":")
      if (taken.has(shape))
        report(`${route} is a route of the channel ${taken.get(shape)} already. Change one.`, "routes")
      taken.set(shape, name)
    }
  }
}
