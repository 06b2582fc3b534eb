import type { Actors, Defined, Named, NoActors, Provided } from "@evabus/runtime/ports"
import { makeHandle, type TestRuntime } from "./Handle.ts"
import { type Definitions, prepare } from "./world/Subject.ts"
import { World, type WorldOptions } from "./world/World.ts"

export type TestRuntimeOptions<A extends Actors = Actors, S extends object = object> = Definitions<A> & WorldOptions<S>

/** Starts the real runtime on SQLite in memory, with a virtual clock and seeded IDs. Close it, or use `await using`. */
export const createTestRuntime = async <
  A extends Actors = NoActors,
  S extends object = object,
  Agents = unknown,
  Capabilities = unknown,
  Workflows = unknown,
  Workers = unknown,
  Adapters = unknown,
  Dir extends string | undefined = undefined,
>(
  options: TestRuntimeOptions<A, S> & Provided<A, Agents, Capabilities, Workflows> & Named<Workers, Adapters, Dir>,
): Promise<
  TestRuntime<Defined<A, Agents, Capabilities, Workflows, Workers, Adapters, Dir>> & { readonly services: S }
> => {
  const { seed, now, services, patience, wrapStore, ...definitions }: TestRuntimeOptions<A, S> = options
  const subject = await prepare(definitions)
  const world = new World(subject, { seed, now, services, patience, wrapStore })
  const close = (): Promise<void> => world.close().finally(() => subject[Symbol.asyncDispose]())
  try {
    return Object.assign(await makeHandle<Defined<A, Agents, Capabilities, Workflows, Workers, Adapters, Dir>>(world), {
      services: world.fakes,
      close,
      [Symbol.asyncDispose]: close,
    })
  } catch (error) {
    await close()
    throw error
  }
}
