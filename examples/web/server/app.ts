import { serve } from "@hono/node-server"
import { build } from "esbuild"
import { createRuntime, type Model } from "evabus"
import { once } from "node:events"
import { mkdirSync } from "node:fs"
import type { AddressInfo } from "node:net"
import { join } from "node:path"
import { EVA_PATH } from "../shared.ts"
import { Accounts } from "./accounts.ts"
import { openDatabase } from "./database.ts"
import { order } from "./order.ts"
import { relayOutbox } from "./outbox.ts"
import { makeRoutes } from "./routes.ts"
import { Shop } from "./shop.ts"
import { supportAgent } from "./support.ts"

interface Options {
  readonly data: string
  readonly host: string
  readonly port: number
  readonly model: Model | string
}

const buildPage = (outdir: string): Promise<unknown> =>
  build({
    entryPoints: ["index.html", "main.tsx", "style.css"].map((file) => join(import.meta.dirname, "../page", file)),
    outdir,
    bundle: true,
    minify: true,
    format: "esm",
    jsx: "automatic",
    loader: { ".html": "copy" },
  })

/** Runs the app until SIGINT or SIGTERM. */
export const runApp = async ({ data, host, port, model }: Options): Promise<void> => {
  mkdirSync(data, { recursive: true })
  const database = openDatabase(join(data, "shop.db"))
  const [accounts, shop, assets] = [new Accounts(database), new Shop(database), join(data, "page")]
  await buildPage(assets)

  const eva = await createRuntime({
    data: join(data, "eva"),
    basePath: EVA_PATH,
    auth: [(request) => accounts.userOf(request)],
    actors: { order },
    agents: { support: supportAgent(shop, model) },
  })
  const stopping = new AbortController()
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => stopping.abort())

  const server = serve({ fetch: makeRoutes({ eva, accounts, shop, assets }).fetch, hostname: host, port })
  await once(server, "listening")
  // It listens on TCP.
  console.log(`Listening on http://${host}:${(server.address() as AddressInfo).port}`)

  await Promise.race([relayOutbox(database, eva, stopping.signal), eva.closed])
  // The server waits for the pages' open streams, and closing evabus ends those.
  await Promise.all([once(server.close(), "close"), eva.close()])
  database.close()
}
