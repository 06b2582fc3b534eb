import { loadAcp } from "@evabus/adapter-acp"
import { join } from "node:path"
import { servesFolder } from "../../Daemon.ts"
import type { Shared } from "../../Input.ts"
import { overStdio } from "../../Stdio.ts"

interface Input extends Shared {
  readonly agent: string | undefined
  readonly sandbox: boolean
}

const ELSEWHERE =
  `The daemon at EVA_URL is not this folder's, so it cannot have the editor's folder or MCP servers. ` +
  `Run "eva acp --sandbox" to work in the agent's sandbox.`

export const run = ({ dir, agent, sandbox }: Input): Promise<void> =>
  overStdio(dir, async (eva, streams) => {
    const { inEditor, sandboxed, serveStreams } = await loadAcp()
    const workplace = sandbox ? sandboxed() : servesFolder(dir) ? inEditor(join(dir, ".eva")) : sandboxed(ELSEWHERE)
    await serveStreams({ eva, agent }, workplace, streams)
  })
