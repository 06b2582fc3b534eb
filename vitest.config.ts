import { defineConfig } from "vitest/config"
import projects from "./vitest.workspace.ts"

// Vitest leaves one core free by default, which is half of a small machine. Many tests wait for a process or a sync.
export default defineConfig({ test: { projects, maxWorkers: "100%", globalSetup: "build/TestPrograms.ts" } })
