import { type Postgres, startPostgres } from "../../packages/adapter-postgres/test/Server.ts"

/** The server's user may not be able to enter `bench`, and /var/tmp is on disk. */
export const postgresServer = (): Promise<Postgres> => startPostgres("/var/tmp", { fsync: "on" })

/** An empty database on a server of its own. */
export const emptyDatabase = async (): Promise<AsyncDisposable & { readonly url: string }> => {
  const server = await postgresServer()
  return { url: await server.database(), [Symbol.asyncDispose]: () => server[Symbol.asyncDispose]() }
}

/** Fewer than in `bus`, so that the slowest contender ends in time. */
export const EVENTS = { warmUp: 2000, together: 12_000, alone: 500 }
