import { SessionSummary } from "@evabus/core"
import * as Argument from "effect/cli/Argument"
import * as Command from "effect/cli/Command"
import * as Flag from "effect/cli/Flag"
import { lazily, onlyTenant, operand, optional, optionalOperand, page, repeated, text, toggle } from "./Words.ts"

const session = operand("session", "The session's ID")
const continuationToken = text("continuation-token", "The session's own token, which only an anonymous caller needs")

export const chat = Command.make("chat", {
  agent: optionalOperand("agent", "May be left out where there is only one"),
  message: optionalOperand("message", "Send this, print the answer and end; so does piped input"),
  files: repeated("file", "Send this image or document with the message"),
  tenant: text("tenant", "The customer that a new session belongs to"),
  resume: text("resume", "Go on with this session"),
  continuationToken,
}).pipe(
  lazily(() => import("../commands/agents/Chat.ts")),
  Command.withDescription("Talk to an agent"),
  Command.withExamples([
    { command: "eva chat support", description: "Ctrl-C cancels the turn, and a second one leaves" },
    { command: `eva chat support "Where is order 7?"`, description: "One turn" },
    { command: `eva chat support "Is this paid?" --file invoice.pdf`, description: "One turn, with a file" },
    { command: "git diff | eva chat reviewer", description: "One turn, with the input as its message" },
  ]),
)

const loadSessions = () => import("../commands/agents/Sessions.ts")

export const sessions = Command.make("sessions").pipe(
  Command.withDescription("List, read, export, compact or delete agents' conversations"),
  Command.withSubcommands([
    Command.make("list", {
      agent: text("agent", "Only this agent's"),
      status: optional(Flag.Literals("status", SessionSummary.fields.status.literals), "Only those in this state"),
      key: text("key", "Only those that events with this key lead to"),
      owner: text("owner", "Only this user's"),
      words: text("words", "Only those whose messages and replies contain each of these words"),
      tenant: onlyTenant,
      ...page,
    }).pipe(
      lazily(loadSessions, "list"),
      Command.withDescription("List or search sessions, newest activity first"),
      Command.withExamples([
        { command: "eva sessions list --agent support --status parked" },
        { command: `eva sessions list --words "refund 4711"` },
      ]),
    ),
    Command.make("show", {
      session,
      requests: toggle("requests", "List its requests to the model instead"),
      request: text("request", 'Print what the model was sent instead: a seq from --requests, or "last"'),
    }).pipe(
      lazily(loadSessions, "read"),
      Command.withDescription("Print a session's conversation"),
      Command.withExamples([
        { command: "eva sessions show s_4kq8" },
        { command: "eva sessions show s_4kq8 --request last" },
      ]),
    ),
    Command.make("export", { session }).pipe(
      lazily(loadSessions, "exportEvents"),
      Command.withDescription("Print a session's events as JSONL, with its files"),
      Command.withExamples([{ command: "eva sessions export s_4kq8 > session.jsonl" }]),
    ),
    Command.make("file", { session, file: operand("file", 'Its ID, as "eva sessions show" prints it') }).pipe(
      lazily(loadSessions, "download"),
      Command.withDescription("Print the bytes of a file in a session"),
      Command.withExamples([{ command: "eva sessions file s_4kq8 f_9c1e > invoice.pdf" }]),
    ),
    Command.make("compact", { session, continuationToken }).pipe(
      lazily(loadSessions, "compact"),
      Command.withDescription("Have the model summarise a conversation, and send it that summary from then on"),
      Command.withExamples([{ command: "eva sessions compact s_4kq8" }]),
    ),
    Command.make("delete", { session }).pipe(
      lazily(() => import("../commands/store/Deletion.ts"), "deleteSession"),
      Command.withDescription("Erase a session with its inputs, replies, workspace and subagents' sessions"),
      Command.withExamples([{ command: "eva sessions delete s_4kq8" }]),
    ),
  ]),
  Command.withExamples([{ command: "eva sessions list" }, { command: "eva sessions show s_4kq8" }]),
)

const loadApprovals = () => import("../commands/agents/Approvals.ts")
const waiting = { tenant: onlyTenant, ...page }
const request = { session, requestId: operand("request", 'As "eva approvals list" prints it') }

const decide = (decision: "allow" | "deny", description: string) =>
  Command.make(decision, request).pipe(
    lazily(() => loadApprovals().then(({ decide }) => ({ run: decide.bind(null, decision) }))),
    Command.withDescription(description),
    Command.withExamples([{ command: `eva approvals ${decision} s_4kq8 <request>` }]),
  )

export const approvals = Command.make("approvals", waiting).pipe(
  lazily(loadApprovals, "list"),
  Command.withDescription("List and answer the approvals and questions that wait, across all sessions"),
  Command.withSubcommands([
    Command.make("list", waiting).pipe(
      lazily(loadApprovals, "list"),
      Command.withDescription("List what waits, oldest first"),
      Command.withExamples([{ command: "eva approvals list" }]),
    ),
    decide("allow", "Let a tool call run"),
    decide("deny", "Refuse a tool call; the model is told that it did not run"),
    Command.make("answer", { ...request, answer: operand("answer", "Text"), continuationToken }).pipe(
      lazily(loadApprovals, "settle"),
      Command.withDescription("Answer an agent's question"),
      Command.withExamples([{ command: `eva approvals answer s_4kq8 <request> "The blue one"` }]),
    ),
  ]),
  Command.withExamples([{ command: "eva approvals list" }, { command: "eva approvals allow s_4kq8 <request>" }]),
)

const loadTokens = () => import("../commands/agents/Token.ts")

export const token = Command.make("token").pipe(
  Command.withDescription("Create, list or revoke users' bearer tokens"),
  Command.withSubcommands([
    Command.make("create", {
      user: operand("user", "The ID of the user whom it stands for"),
      tenant: text("tenant", "The only customer whose work it can reach"),
      roles: repeated("role", "A role, as approvers name it"),
      publish: repeated("publish", "A pattern that it may publish to"),
      read: repeated("read", "A pattern that it may read"),
      names: repeated("name", "An actor, agent or worker that it may target, invoke or pull"),
    }).pipe(
      lazily(loadTokens, "create"),
      Command.withDescription("Print a new token, which is shown only this once"),
      Command.withExamples([
        { command: "eva token create ada --role manager", description: "Sessions and approvals only" },
        { command: "eva token create shop --publish '/orders/**' --read '/billing/**' --name billing" },
      ]),
    ),
    Command.make("list").pipe(
      lazily(loadTokens, "list"),
      Command.withDescription("List tokens, oldest first"),
      Command.withExamples([{ command: "eva token list" }]),
    ),
    Command.make("revoke", { id: operand("id", 'As "eva token list" prints it') }).pipe(
      lazily(loadTokens, "revoke"),
      Command.withDescription("Revoke a token, and end the streams that it has open"),
      Command.withExamples([{ command: "eva token revoke t_9xw2" }]),
    ),
  ]),
  Command.withExamples([{ command: "eva token create ada" }, { command: "eva token list" }]),
)

const loadMemory = () => import("../commands/agents/Memory.ts")

export const memory = Command.make("memory").pipe(
  Command.withDescription("List or delete the notes that agents have saved"),
  Command.withSubcommands([
    Command.make("list", {
      agent: text("agent", "Only this agent's"),
      slot: text("slot", "Only this slot's"),
      owner: text("owner", "Only this owner's, such as user:ada"),
      tenant: onlyTenant,
      ...page,
    }).pipe(
      lazily(loadMemory, "list"),
      Command.withDescription("List notes, newest first"),
      Command.withExamples([{ command: "eva memory list --owner user:ada" }]),
    ),
    Command.make("delete", { ids: operand("id", 'As "eva memory list" prints them').pipe(Argument.atLeast(1)) }).pipe(
      lazily(loadMemory, "remove"),
      Command.withDescription("Delete notes for good"),
      Command.withExamples([{ command: "eva memory delete n_5f0c2a9e41b7d3086c1e" }]),
    ),
  ]),
  Command.withExamples([{ command: "eva memory list" }]),
)

export const acp = Command.make("acp", {
  agent: optionalOperand("agent", "May be left out where there is only one"),
  sandbox: toggle("sandbox", "Work in the agent's sandbox, without the editor's folder and MCP servers"),
}).pipe(
  lazily(() => import("../commands/agents/Acp.ts")),
  Command.withDescription("Serve an agent to an editor: the Agent Client Protocol on standard input and output"),
  Command.withExamples([{ command: "eva acp coder --dir ~/my-app", description: "The command to give an editor" }]),
)

export const mcp = Command.make("mcp").pipe(
  lazily(() => import("../commands/agents/Mcp.ts")),
  Command.withDescription("Serve what eva.yaml names under mcp as tools, on standard input and output"),
  Command.withExamples([{ command: "eva mcp --dir ~/my-app", description: "The command to give an MCP client" }]),
)

export const audit = Command.make("audit", {
  after: optional(Flag.Int("after"), "Start past this seq"),
  tenant: onlyTenant,
  by: text("by", 'Only the decisions of this principal, or of "policy"'),
  denied: toggle("denied", "Only refusals"),
}).pipe(
  lazily(() => import("../commands/agents/Audit.ts")),
  Command.withDescription("List each permission decision, on tools and capabilities, with who made it"),
  Command.withExamples([{ command: "eva audit --by operator" }, { command: "eva audit --denied --json" }]),
)
