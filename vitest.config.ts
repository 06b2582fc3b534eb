import { defineConfig } from "vitest/config"
import { BaseSequencer, type TestSpecification } from "vitest/node"
import projects from "./vitest.workspace.ts"

/** A few lines in these run a whole simulation or contract suite. */
const LONG = /\/examples\/|\/packages\/testing\/test\/[^/]+$|contract\.test\.ts$/u

const rank = ({ moduleId }: TestSpecification): number => (LONG.test(moduleId) ? 0 : 1)

/** A first run goes by the files' sizes. Short files with long tests would come last, and leave a core idle. */
class LongFirst extends BaseSequencer {
  override async sort(files: Array<TestSpecification>): Promise<Array<TestSpecification>> {
    const byProject = Map.groupBy(await super.sort(files), ({ project }) => project)
    return [...byProject.values()].flatMap((group) => group.toSorted((a, b) => rank(a) - rank(b)))
  }
}

export default defineConfig({
  test: {
    projects,
    // Vitest leaves one core free by default, which is half of a small machine. Many tests wait for a process or a sync.
    maxWorkers: "100%",
    sequence: { sequencer: LongFirst },
    globalSetup: "build/TestPrograms.ts",
  },
})
