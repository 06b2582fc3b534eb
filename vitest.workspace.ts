import { existsSync, statfsSync } from "node:fs"
import { availableParallelism, tmpdir } from "node:os"
import { join } from "node:path"
import type { TestProjectConfiguration } from "vitest/config"

// The processes and threads that tests start then compile each file once.
const env = { NODE_COMPILE_CACHE: join(import.meta.dirname, "node_modules/.cache/node") }

// The examples import "evabus", which is then the source and not the last build.
const resolve = { tsconfigPaths: true }

/** Unit tests that change Node's own modules for good, or measure their process. */
const ISOLATED = ["packages/daemon/test/streams.test.ts", "packages/testing/test/reproduce.test.ts"]

/** Unit tests that replace a module of the product, which Vite must then load. */
const MOCKING = ["packages/testing/test/swapped-answers.test.ts"]

// Node loads the product itself. Under Vite, each use of an import is a call to a getter.
const server = { deps: { external: [/\/packages\/[^/]+\/src\//u] } }

// Unit tests make some two thousand stores, whose syncs cost nothing here. System tests use the disk.
const MEMORY_FOLDER = "/dev/shm"

/** A container's is often only 64 MB. */
const hasRoom = (folder: string): boolean =>
  existsSync(folder) && statfsSync(folder).bavail * statfsSync(folder).bsize > 2 * 1024 ** 3

const unit = {
  testTimeout: 60_000,
  hookTimeout: 60_000,
  expect: { poll: { timeout: 50_000 } },
  env: { ...env, TMPDIR: hasRoom(MEMORY_FOLDER) ? MEMORY_FOLDER : tmpdir() },
  // Unit tests spend much of their time waiting for a timer or a process, which two more workers fill.
  maxWorkers: availableParallelism() + 2,
}

const projects: Array<TestProjectConfiguration> = [
  {
    resolve,
    test: {
      ...unit,
      name: "unit",
      include: ["packages/*/test/**/*.test.ts", "examples/*/*.test.ts"],
      exclude: ["**/*.system.test.ts", "**/node_modules/**", ...ISOLATED, ...MOCKING],
      // A worker runs one file after another, so that the product is loaded and optimised once.
      isolate: false,
      unstubEnvs: true,
      unstubGlobals: true,
      server,
    },
  },
  // Projects run in the order of their names. These go first, or the run would end with one core idle.
  { resolve, test: { ...unit, name: "isolated-unit", include: ISOLATED, server } },
  { resolve, test: { ...unit, name: "mocking-unit", include: MOCKING } },
  {
    resolve,
    test: {
      name: "system",
      include: ["packages/*/test/**/*.system.test.ts", "examples/*/*.system.test.ts", ".ci/docs/*.system.test.ts"],
      testTimeout: 600_000,
      hookTimeout: 180_000,
      expect: { poll: { timeout: 90_000 } },
      // Projects that differ in their number of workers cannot run at the same time.
      sequence: { groupOrder: 1 },
      env,
    },
  },
]

export default projects
