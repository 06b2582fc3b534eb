import { execFile } from "node:child_process"
import { mkdir, mkdtempDisposable } from "node:fs/promises"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { promisify } from "node:util"
import { expect, test } from "vitest"

test("on a full disk a backup to another disk works, and pruning gets the store going again", async () => {
  await using folder = await mkdtempDisposable(join(tmpdir(), "evabus-"))
  const disk = join(folder.path, "disk")
  await mkdir(disk)
  const mount = ["--die-with-parent", "--dev-bind", "/", "/", "--size", `${128 * 1024 ** 2}`, "--tmpfs", disk]
  const scene = [process.execPath, join(import.meta.dirname, "victim.ts"), disk, folder.path]
  const seen = JSON.parse((await promisify(execFile)("bwrap", [...mount, ...scene], { timeout: 500_000 })).stdout)
  expect(seen.refusal).toMatch(/full/u)
  expect(seen.compact).toMatch(/full|free disk/u)
  expect(seen.head).toBeGreaterThan(700)
  expect(seen.pruned).toBeGreaterThan(seen.head - 11)
  expect(seen.bytes).toBeLessThan(4_000_000)
  expect(seen.seq).toBe(seen.head + 1)
})
