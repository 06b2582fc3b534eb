import { type Client, createClient } from "@evabus/client"
import { hashKey } from "@evabus/scheduler"
import { expect, onTestFailed, onTestFinished, vi } from "vitest"
import { type Outcome, Project, type Running } from "../../cli/test/Project.ts"
import { range } from "../../runtime/test/helpers.ts"
import { freePort } from "../../runtime/test/ports.ts"

const TOKEN = "test-token"
export const PATIENTLY = { timeout: 90_000, interval: 100 }

/** One key of each partition. */
export const keys = range(16).map((partition) =>
  range(1000)
    .map(String)
    .find((key) => hashKey(key) % 16 === partition)!,
)

export interface Node extends Running {
  readonly address: string
  readonly url: string
  readonly project: Project
  readonly eva: Client
  /** Runs an `eva` command against it. */
  command(...args: Array<string>): Promise<Outcome>
}

/** `eva serve` as a node of the cluster on `database`, in a process that ends with the test. */
export const launch = async (project: Project, name: string, database: string): Promise<Node> => {
  const address = `${name}:7101`
  const env = { EVA_TOKEN: TOKEN, EVA_DATABASE_URL: database }
  // A node that joins again gives its port up for a moment.
  const running = project.start(["serve", "--port", `${await freePort()}`, "--cluster", address], { env })
  onTestFailed(() => console.error(address, running.output.stderr))
  await expect.poll(() => running.output.stdout + running.output.stderr, PATIENTLY).toContain("Listening on")
  const url = /Listening on (\S+)/u.exec(running.output.stdout)![1]!
  const eva = createClient({ url, token: TOKEN })
  onTestFinished(() => eva.close())
  const command: Node["command"] = (...args) => project.run(args, { env: { EVA_TOKEN: TOKEN, EVA_URL: url } })
  return { ...running, address, url, project, eva, command }
}

/** Two nodes with half of the partitions each, and each with a copy of the project of its own. */
export const launchPair = async (files: Record<string, string>, database: string): Promise<[Node, Node]> => {
  const pair = await Promise.all([launch(new Project(files), "a", database), launch(new Project(files), "b", database)])
  const shares = async (): Promise<unknown> => (await pair[0].eva.status()).nodes!.map((node) => node.partitions.length)
  await expect.poll(shares, PATIENTLY).toEqual([8, 8])
  return pair
}

/** Waits until every partition has an owner, and no subscription that runs has a backlog. */
export const drained = ({ eva }: Node): Promise<void> =>
  vi.waitFor(async () => {
    const { subscriptions, unplaced, head } = await eva.status()
    expect([subscriptions.filter(({ state, backlog }) => state === "active" && backlog > 0), unplaced]).toEqual([
      [],
      [],
    ])
    expect((await eva.status()).head).toBe(head)
  }, PATIENTLY)

/** The keys of `keys` that a node owns. */
export const keysOf = async ({ eva, address }: Node): Promise<Array<string>> =>
  (await eva.status()).nodes!.find((node) => node.address === address)!.partitions.map((number) => keys[number]!)
