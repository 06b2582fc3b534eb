import {
  emptySession,
  foldSession,
  invalid,
  openRequests,
  type Paged,
  type SessionQuery,
  type SessionSummary,
} from "@evabus/core"
import { withDaemon } from "../Daemon.ts"
import { ExportedFiles } from "../Files.ts"
import { count, instant, more, table } from "../Format.ts"
import type { Shared } from "../Input.ts"
import { outputClosed, print, printPiece, show, write } from "../Output.ts"
import { Transcript } from "../Transcript.ts"

interface One extends Shared {
  readonly session: string
}

const describe = ({ items, next }: Paged<SessionSummary>): Array<string> =>
  items.length === 0
    ? ["No sessions."]
    : [
        ...table([
          ["SESSION", "AGENT", "OWNER", "STATUS", "TURNS", "TOKENS", "UPDATED", "KEY"],
          ...items.map(({ sessionId, agent, owner, status, turns, tokens, updatedAt, key = "" }) => [
            sessionId,
            agent,
            owner,
            status,
            turns,
            tokens,
            instant(updatedAt),
            key,
          ]),
        ]),
        ...more(next),
      ]

export const list = ({ dir, json, ...query }: SessionQuery & Shared): Promise<void> =>
  withDaemon(dir, async (eva) => show(json, await eva.sessions.list(query), describe))

export const read = ({ dir, json, session: id }: One): Promise<void> =>
  withDaemon(dir, async (eva) => {
    const session = eva.sessions.open(id)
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
    for (const request of openRequests(state)) transcript.request(request)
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
