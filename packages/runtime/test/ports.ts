import { randomInt } from "node:crypto"
import { once } from "node:events"
import { createServer, type Server } from "node:net"

const listen = (port: number): Promise<Server | undefined> => {
  const server = createServer().listen(port, "127.0.0.1").unref()
  return once(server, "listening").then(
    () => server,
    () => undefined,
  )
}

/**
 * A port that stays free until its server starts, and while that restarts. It is below those that the system hands out,
 * and this process keeps the next one open, which tells other tests that the pair is taken.
 */
export const freePort = async (): Promise<number> => {
  for (;;) {
    const port = 2 * randomInt(10_000, 16_000)
    await using probe = (await listen(port + 1)) && (await listen(port))
    if (probe) return port
  }
}
