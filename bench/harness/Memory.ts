import { execFileSync } from "node:child_process"
import { readFile } from "node:fs/promises"
import { setTimeout as sleep } from "node:timers/promises"

/** Long enough to count what a server loads just after it has answered. */
const SETTLE_MILLIS = 1000

export const megabytes = (kibibytes: number): number => (kibibytes * 1024) / 1e6

const ps = (...args: Array<string>): string => execFileSync("ps", args, { encoding: "utf8" })

export const rssMegabytes = (pid: number): number => megabytes(Number(ps("-o", "rss=", "-p", String(pid))))

/** The resident memory of a process and its children, once they have been left alone for a moment. */
export const idleRssMegabytes = async (pid: number): Promise<number> => {
  await sleep(SETTLE_MILLIS)
  const family = ps("-A", "-o", "pid=", "-o", "ppid=", "-o", "rss=")
    .split("\n")
    .map((line) => line.trim().split(/\s+/u).map(Number))
    .filter(([own, parent]) => own === pid || parent === pid)
  return megabytes(family.reduce((sum, [, , kibibytes = 0]) => sum + kibibytes, 0))
}

/** The most that a process has had resident, as Linux keeps it; 0 once the process has ended. */
export const peakRssMegabytes = async (pid: number): Promise<number> => {
  const status = await readFile(`/proc/${pid}/status`, "utf8").catch(() => "")
  return megabytes(Number(/^VmHWM:\s*(\d+)/mu.exec(status)?.[1] ?? 0))
}
