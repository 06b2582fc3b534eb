import { loadMcpServer } from "@evabus/adapter-mcp"
import type { Shared } from "../../Input.ts"
import { remark } from "../../Output.ts"
import { overStdio } from "../../Stdio.ts"

export const run = ({ dir }: Shared): Promise<void> =>
  overStdio(dir, async (eva, streams) => {
    const [{ mcp: offers = [] }, { serveStreams }] = await Promise.all([eva.info(), loadMcpServer()])
    if (offers.length === 0) remark("No tool is offered. Name agents, capabilities or topics under mcp in eva.yaml.")
    await serveStreams({ eva, offers }, streams)
  })
