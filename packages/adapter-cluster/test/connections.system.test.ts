import { once } from "node:events"
import { createServer, type ServerResponse } from "node:http"
import type { AddressInfo } from "node:net"
import { expect, onTestFinished, test } from "vitest"
import { startPostgres } from "../../adapter-postgres/test/Server.ts"
import { launchPair, PATIENTLY } from "./Nodes.ts"

test("one node holds a connection, and when it is killed the other resumes at its cursor", async () => {
  const polls = new Map<ServerResponse, URLSearchParams>()
  const platform = createServer(({ url = "" }, response) => {
    polls.set(response, new URLSearchParams(url.slice(1)))
    response.on("close", () => polls.delete(response))
  })
  await once(platform.listen(0, "127.0.0.1"), "listening")
  onTestFinished(() => (platform.closeAllConnections(), void platform.close()))
  // A TCP server's address is never a path.
  const { port } = platform.address() as AddressInfo
  const feed = `import { defineChannel } from "evabus"
    export default defineChannel({
      async connect({ signal, handle, cursor }) {
        for (let after = (await cursor.get()) ?? "0"; ; await cursor.set(after)) {
          after = await (await fetch(\`http://127.0.0.1:${port}/?pid=\${process.pid}&after=\${after}\`, { signal })).text()
          await handle(({ publish }) => publish({ topic: "/heard", payload: after, id: after }))
        }
      },
    })`

  await using postgres = await startPostgres()
  const nodes = await launchPair({ "channels/feed.ts": feed }, await postgres.database())
  const cursors = () => [...polls.values()].map((query) => query.get("after"))
  const deliver = (after: number): void => {
    for (const [response, query] of polls) if (query.get("after") === `${after}`) response.end(`${after + 1}`)
  }
  // The first answer may go to a node that is just handing the connection over.
  await expect.poll(() => (deliver(0), cursors()), PATIENTLY).toEqual(["1"])
  const holder = nodes.find(({ child }) => `${child.pid}` === [...polls.values()][0]!.get("pid"))!
  holder.child.kill("SIGKILL")
  await expect
    .poll(() => [...polls.values()].some((query) => query.get("pid") === `${holder.child.pid}`), PATIENTLY)
    .toBe(false)
  await expect.poll(cursors, PATIENTLY).toEqual(["1"])
  deliver(1)
  const { eva } = nodes.find((node) => node !== holder)!
  const heard = () => Array.fromAsync(eva.events({ pattern: "/heard", follow: false }), ({ payload }) => payload)
  await expect.poll(heard, PATIENTLY).toEqual(["1", "2"])
})
