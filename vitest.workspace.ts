import type { TestProjectConfiguration } from "vitest/config"

const projects: Array<TestProjectConfiguration> = [
  {
    // The examples import "evabus", which is then the source and not the last build.
    resolve: { tsconfigPaths: true },
    test: {
      name: "unit",
      include: ["packages/*/test/**/*.test.ts", "examples/*/*.test.ts"],
      exclude: ["**/*.system.test.ts", "**/node_modules/**"],
      testTimeout: 60_000,
    },
  },
  {
    resolve: { tsconfigPaths: true },
    test: {
      name: "system",
      include: ["packages/*/test/**/*.system.test.ts", "examples/*/*.system.test.ts", ".ci/docs/*.system.test.ts"],
      testTimeout: 300_000,
    },
  },
]

export default projects
