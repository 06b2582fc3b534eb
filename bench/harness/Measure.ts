import { readFileSync } from "node:fs"
import { setTimeout as sleep } from "node:timers/promises"

export const median = (values: ReadonlyArray<number>): number => {
  const sorted = values.toSorted((a, b) => a - b)
  const middle = (sorted.length - 1) / 2
  return ((sorted[Math.floor(middle)] ?? NaN) + (sorted[Math.ceil(middle)] ?? NaN)) / 2
}

export const millisOf = async (work: () => Promise<unknown>): Promise<number> => {
  const start = performance.now()
  await work()
  return performance.now() - start
}

/** Linux reports times in hundredths of a second. */
const TICK_MILLIS = 10

/** The CPU time that a process has had, with its threads. */
export const cpuMillis = (pid: number): number => {
  const [user, system] = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ").at(-1)!.split(" ").slice(11, 13)
  return (Number(user) + Number(system)) * TICK_MILLIS
}

/** Does `task` `count` times, by `workers` loops that each await one before taking the next. */
export const inParallel = async (
  workers: number,
  count: number,
  task: (index: number) => Promise<unknown>,
): Promise<void> => {
  let next = 0
  const work = async (): Promise<void> => {
    while (next < count) await task(next++)
  }
  await Promise.all(Array.from({ length: workers }, work))
}

const POLL_MILLIS = 2

export const until = async (
  condition: () => boolean | Promise<boolean>,
  pollMillis: number = POLL_MILLIS,
): Promise<void> => {
  while (!(await condition())) await sleep(pollMillis)
}
