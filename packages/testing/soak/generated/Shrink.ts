import type { Burst, Job, MapOp, Op, Program } from "./Program.ts"

// Each function gives the values that are one step smaller. All of them keep the rules that the generator follows.

/** The list without one item, or with one item smaller. */
const smallerLists = <A>(list: ReadonlyArray<A>, smaller: (item: A) => Array<A>, fewest = 0): Array<Array<A>> => [
  ...(list.length > fewest ? list.map((_, index) => list.toSpliced(index, 1)) : []),
  ...list.flatMap((item, index) => smaller(item).map((each) => list.with(index, each))),
]

const smallerJobs = (job: Job): Array<Job> => smallerLists(job.ops, smallerOps).map((ops) => ({ ...job, ops }))

const withSmallerJob = <A extends Op>(op: A): Array<A> =>
  "job" in op ? smallerJobs(op.job).map((job) => ({ ...op, job })) : []

const smallerOps = (op: Op): Array<Op> => {
  if (op.op === "all")
    return smallerLists<ReadonlyArray<Op>>(op.branches, (ops) => smallerLists(ops, smallerOps), 1).map((branches) => ({
      ...op,
      branches,
    }))
  if (op.op === "map") {
    const smallerItems = (item: MapOp["items"][number]): Array<typeof item> =>
      smallerLists(item.ops, smallerOps).map((ops) => ({ ...item, ops }))
    return smallerLists(op.items, smallerItems).map((items) => ({ ...op, items }))
  }
  if (op.op === "race") return smallerLists(op.entrants, withSmallerJob, 1).map((entrants) => ({ ...op, entrants }))
  return withSmallerJob(op)
}

const smallerBursts = (burst: Burst): Array<Burst> => [
  ...(burst.restarts ? [{ ...burst, restarts: false }] : []),
  ...smallerLists(burst.jobs, smallerJobs, 1).map((jobs) => ({ ...burst, jobs })),
]

/** Takes parts away from a program for as long as it `stillFails`. */
export const shrink = async (
  program: Program,
  stillFails: (smaller: Program) => Promise<boolean>,
): Promise<Program> => {
  let best = program
  for (let before: Program | undefined; best !== before;) {
    before = best
    for (let index = 0; ;) {
      const bursts = smallerLists(best.bursts, smallerBursts, 1)[index]
      if (!bursts) break
      if (await stillFails({ ...best, bursts })) best = { ...best, bursts }
      else index++
    }
  }
  return best
}
