import { test } from "vitest"
import { OUTSIZED } from "./outsized.ts"

for (const [promise, check] of Object.entries(OUTSIZED)) test(promise, () => check({}))
