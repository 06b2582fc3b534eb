import { join } from "node:path"
import type { TestProjectConfiguration } from "vitest/config"

// The processes and threads that tests start from source then compile each file once.
const env = { NODE_COMPILE_CACHE: join(import.meta.dirname, "node_modules/.cache/node") }

const projects: Array<TestProjectConfiguration> = [
  {
    // The examples import "evabus", which is then the source and not the last build.
    resolve: { tsconfigPaths: true },
    test: {
      name: "unit",
      include: ["packages/*/test/**/*.test.ts", "examples/*/*.test.ts"],
      exclude: ["**/*.system.test.ts", "**/node_modules/**"],
      testTimeout: 60_000,
      hookTimeout: 60_000,
      expect: { poll: { timeout: 50_000 } },
      env,
    },
  },
  {
    resolve: { tsconfigPaths: true },
    test: {
      name: "system",
      include: ["packages/*/test/**/*.system.test.ts", "examples/*/*.system.test.ts", ".ci/docs/*.system.test.ts"],
      testTimeout: 600_000,
      hookTimeout: 180_000,
      expect: { poll: { timeout: 90_000 } },
      env,
    },
  },
]

export default projects
