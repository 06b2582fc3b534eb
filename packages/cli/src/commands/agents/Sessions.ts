import {
  conflict,
  type Continuing,
  emptySession,
  EvaError,
  foldSession,
  invalid,
  openRequests,
  type Paged,
  parseLimit,
  type Session,
  type SessionQuery,
  type SessionSummary,
} from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { ExportedFiles } from "../../Files.ts"
import { count, instant, labels, more, table } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { outputClosed, print, printPiece, progress, show, write } from "../../Output.ts"
import { Transcript } from "../../Transcript.ts"

interface One extends Shared {
  readonly session: string
}

const describe = ({ items, next }: Paged<SessionSummary>): Array<string> =>
  items.length === 0
    ? ["No sessions."]
    : [
        ...table([
          ["SESSION", "AGENT", "OWNER", "STATUS", "TURNS", "TOKENS", "UPDATED", "KEY", items[0]!.excerpt ? "TEXT" : ""],
          ...items.map(
            ({ sessionId, agent, owner, tenant, status, turns, tokens, updatedAt, key = "", excerpt = "" }) => [
              sessionId,
              agent,
              [owner, ...labels({ tenant })].join("  "),
              status,
              turns,
              tokens,
              instant(updatedAt),
              key,
              excerpt,
            ],
          ),
        ]),
        ...more(next),
      ]

export const list = ({ dir, json, ...query }: SessionQuery & Shared): Promise<void> =>
  withDaemon(dir, async (eva) => {
    const [most, report] = [parseLimit(query.limit), progress()]
    const items: Array<SessionSummary> = []
    let next = query.after
    // A page of a search by words may be short.
    do {
      const page = await eva.sessions.list({ ...query, after: next, limit: most - items.length })
      items.push(...page.items)
      next = page.next
      report(`Found ${count(items.length, "session")} so far.`)
    } while (next !== undefined && items.length < most)
    await show(json, { items, ...(next !== undefined && { next }) }, describe)
  })

const printRequest = async (session: Session, which: string, json: boolean): Promise<void> => {
  if (!/^(?:last|\d{1,15})$/u.test(which)) throw invalid('--request takes a seq, as --requests lists them, or "last".')
  const found = await session.request(which === "last" ? {} : { seq: Number(which) })
  await show(json, found, () => JSON.stringify(found, null, 2).split("\n"))
}

const listRequests = async (session: Session, json: boolean): Promise<void> => {
  const items: Array<{ seq: number; time: number; turn: number; for: "reply" | "summary" }> = []
  let turn = 0
  for await (const { seq, time, type, data } of session.events({ follow: false })) {
    if (type === "turn.started") turn = data.turn
    else if (type === "context.built") items.push({ seq, time, turn, for: "reply" })
    else if (type === "context.compacted" && data.request) items.push({ seq, time, turn, for: "summary" })
  }
  const rows = items.map((item) => [String(item.seq), instant(item.time), item.turn, item.for])
  await show(json, { items }, () => table([["SEQ", "TIME", "TURN", "FOR"], ...rows]))
}

interface Reading extends One {
  readonly requests: boolean
  readonly request: string | undefined
}

export const read = ({ dir, json, session: id, requests, request }: Reading): Promise<void> =>
  withDaemon(dir, async (eva) => {
    const session = eva.sessions.open(id)
    if (requests && request !== undefined) throw invalid("Give --requests or --request, not both.")
    if (request !== undefined) return printRequest(session, request, json)
    if (requests) return listRequests(session, json)
    const summary = await session.summary()
    if (json) return print(JSON.stringify({ ...summary, messages: (await session.state()).messages }))
    const { agent, owner, status, turns, tokens } = summary
    const transcript = new Transcript(process.stdout)
    transcript.note(`${agent} with ${owner}: ${status}, after ${count(turns, "turn")} and ${count(tokens, "token")}.`)
    let state = emptySession
    for await (const event of session.events({ follow: false, signal: outputClosed })) {
      state = foldSession(state, event)
      transcript.replay(event)
    }
    for (const waiting of openRequests(state)) transcript.request(waiting)
  })

export const exportEvents = ({ dir, session: id }: One): Promise<void> =>
  withDaemon(dir, async (eva) => {
    const [session, files] = [eva.sessions.open(id), new ExportedFiles()]
    for await (const event of session.events({ follow: false, signal: outputClosed }))
      for await (const piece of files.fill(session, event, JSON.stringify(event))) await printPiece(piece)
  })

export const download = async ({ dir, json, session, file }: One & { readonly file: string }): Promise<void> => {
  if (!json && process.stdout.isTTY)
    throw invalid("A file may hold any bytes. Send it to a file with >, or add --json.")
  await withDaemon(dir, async (eva) => {
    const bytes = await eva.sessions.open(session).file(file)
    await (json
      ? print(JSON.stringify({ id: file, data: Buffer.from(bytes.buffer).toString("base64") }))
      : write(bytes))
  })
}

export const compact = ({ dir, json, session, continuationToken }: One & Continuing): Promise<void> =>
  withDaemon(dir, async (eva) => {
    let summary: string | null = null
    for await (const { type, data } of eva.sessions.open(session, continuationToken).compact()) {
      if (type === "context.compacted") summary = data.summary
      if (type === "turn.completed" && data.error) throw new EvaError(data.error)
      if (type === "session.completed" || (type === "turn.completed" && data.stopReason === "cancelled"))
        throw new EvaError({ kind: "cancelled", message: "The compaction was cancelled." })
      if (type === "session.waiting")
        throw conflict("The session waits for a person. It will be compacted once that turn has ended.")
    }
    await show(json, { summary }, () => summary?.split("\n") ?? ["There was nothing to summarise."])
  })
