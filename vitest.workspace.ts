import { join } from "node:path"
import type { TestProjectConfiguration } from "vitest/config"

// The processes and threads that tests start then compile each file once.
const env = { NODE_COMPILE_CACHE: join(import.meta.dirname, "node_modules/.cache/node") }

// The examples import "evabus", which is then the source and not the last build.
const resolve = { tsconfigPaths: true }

/** Unit tests that replace a module, change Node's own modules for good, or measure their process. */
const ISOLATED = [
  "packages/daemon/test/streams.test.ts",
  "packages/testing/test/reproduce.test.ts",
  "packages/testing/test/swapped-answers.test.ts",
]

const projects: Array<TestProjectConfiguration> = [
  {
    resolve,
    test: {
      name: "unit",
      include: ["packages/*/test/**/*.test.ts", "examples/*/*.test.ts"],
      exclude: ["**/*.system.test.ts", "**/node_modules/**", ...ISOLATED],
      testTimeout: 60_000,
      env,
      // A worker runs one file after another, so that the product is loaded and optimised once.
      isolate: false,
      unstubEnvs: true,
      unstubGlobals: true,
      // Node loads the product itself. Under Vite, each use of an import is a call to a getter.
      server: { deps: { external: [/\/packages\/[^/]+\/src\//u] } },
    },
  },
  { resolve, test: { name: "unit-isolated", include: ISOLATED, testTimeout: 60_000, env } },
  {
    resolve,
    test: {
      name: "system",
      include: ["packages/*/test/**/*.system.test.ts", "examples/*/*.system.test.ts", ".ci/docs/*.system.test.ts"],
      testTimeout: 300_000,
      env,
    },
  },
]

export default projects
