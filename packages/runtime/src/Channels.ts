import { type Findings, members } from "@evabus/agent-runtime"
import {
  type Auth,
  type Authenticator,
  type Channel,
  type ChannelSpec,
  checkChannels,
  type Cors,
  findChannel,
  parseAuth,
  parseChannel,
  parseCommands,
  parseCors,
} from "@evabus/channel"
import { AgentId, encodeJson, invalid } from "@evabus/core"
import type { TopLevelAgent } from "./Agents.ts"

/** The part of a runtime's definitions that is about channels and their users. */
export interface ChannelDefinitions {
  /** Those that belong to no agent, and so publish to topics. */
  readonly channels?: Readonly<Record<string, Channel>> | undefined
  /** Who may use the session API, beside the holders of evabus's own tokens. */
  readonly auth?: Auth | undefined
  /** The origins whose pages may call the HTTP API, beside the server's own. */
  readonly cors?: Cors | undefined
}

const routeApprovals = (channels: ReadonlyArray<ChannelSpec>, { name, options }: TopLevelAgent): void => {
  const { channel, target } = options.approvals ?? {}
  if (channel === undefined && target === undefined) return
  if (channel === undefined) throw invalid("approvals.target needs approvals.channel.")
  const spec = findChannel(channels, channel, name)
  if (!spec.definition.options.events?.["input.requested"])
    throw invalid(`The channel ${spec.name} cannot show an approval. Give it events["input.requested"].`)
  encodeJson("approvals.target", target, Infinity)
  spec.approvalTargets.set(name, target)
}

/** Checks the project's channels and those of its agents, each alone and then together. */
export const compileChannels = (
  definitions: ChannelDefinitions,
  agents: ReadonlyArray<TopLevelAgent>,
  findings: Findings,
): { channels: Array<ChannelSpec>; auth: Array<Authenticator>; origins: ReadonlyArray<string> } => {
  const before = findings.problems.length
  const known = agents.map(({ name, options: { description, commands }, path }) => ({
    name,
    description,
    commands: parseCommands(commands, { findings, path }),
  }))
  const channels = [
    ...members({ findings, path: [] }, "channels", definitions.channels, (channel, name, place) =>
      parseChannel(AgentId.parse(name), { known }, channel, place),
    ),
    ...agents.flatMap(({ name: agent, options: { channels: own }, path }, index) =>
      members({ findings, path }, "channels", own, (channel, name, place) =>
        parseChannel(AgentId.parse(`${agent}.${name}`), { own: known[index], known }, channel, place),
      ),
    ),
  ].map(([, spec]) => spec)
  // A channel that is at fault would be reported again, as missing.
  if (findings.problems.length === before)
    for (const agent of agents) findings.at(...agent.path)("approvals", () => routeApprovals(channels, agent))
  checkChannels(channels, findings)
  const { auth, cors } = definitions
  return {
    channels,
    auth: (auth !== undefined && findings.at()("auth", () => parseAuth(auth))) || [],
    origins: (cors !== undefined && findings.at()("cors", () => parseCors(cors))) || [],
  }
}
