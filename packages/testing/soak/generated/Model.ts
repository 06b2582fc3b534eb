import { isDeepStrictEqual } from "node:util"
import { awaitedBy, dropsRuns, instanceOf, type Job, jobsOf, type Op, type Program, type Step } from "./Program.ts"

// What must come out of a program, whatever the faults, the load and the order. It knows nothing of the runtime.

/** A value that timing decides: the winner of a race, or whether a cancellation came in time. */
class OneOf {
  readonly options: ReadonlyArray<unknown>

  constructor(options: ReadonlyArray<unknown>) {
    this.options = options
  }
}

export const matches = (expected: unknown, actual: unknown): boolean => {
  if (expected instanceof OneOf) return expected.options.some((option) => matches(option, actual))
  if (!(expected instanceof Object && actual instanceof Object)) return expected === actual
  return (
    isDeepStrictEqual(Object.keys(expected), Object.keys(actual)) &&
    Object.entries(expected).every(([field, value]) => matches(value, Reflect.get(actual, field)))
  )
}

export interface ExpectedJob {
  readonly job: Job
  readonly output: unknown
  /** False where a cancellation or the end of a race may come first. It then finishes once or not at all. */
  readonly isCertain: boolean
  /** The job whose outcome starts it. For an actor's job, both finish or neither does. */
  readonly emittedBy: Job | undefined
  /** Absent unless it is invoked. */
  readonly request: { readonly mayBeCancelled: boolean; readonly replyKey: string | undefined } | undefined
}

export interface ExpectedStep {
  readonly step: Step
  readonly job: Job
  /** Whether it has had its effect by the time that its job finishes. */
  readonly isAwaited: boolean
  /** Whether a restart follows it, after which it is not undone. */
  readonly isBeforeRestart: boolean
}

export interface Expected {
  readonly jobs: ReadonlyMap<string, ExpectedJob>
  readonly steps: ReadonlyArray<ExpectedStep>
  /** Whether some keys can come to wait for each other. Only then may a call fail with `conflict`. */
  readonly hasKeyCycle: boolean
}

const hasKeyCycle = (program: Program): boolean => {
  const isUnordered = ({ node }: Job): boolean =>
    program.nodes.some(({ name, unordered, overlap }) => name === node && (unordered || overlap === "allow"))
  const mailboxOf = (job: Job): string => (isUnordered(job) ? job.id : instanceOf(job))
  let waits = jobsOf(program).flatMap((job) => awaitedBy(job).map((callee) => [mailboxOf(job), mailboxOf(callee)]))
  // A wait for a mailbox that waits for nothing will end. What is left when there are no more of those is a cycle.
  for (let before = Infinity; waits.length < before;) {
    before = waits.length
    const waiting = new Set(waits.map(([from]) => from))
    waits = waits.filter(([, to]) => waiting.has(to))
  }
  return waits.length > 0
}

export const expectedOf = (program: Program): Expected => {
  const jobs = new Map<string, ExpectedJob>()
  const steps: Array<ExpectedStep> = []

  const all = jobsOf(program)

  const run = (
    job: Job,
    isStarted: boolean,
    { request, emittedBy }: Partial<ExpectedJob> = {},
    isDoomed = false,
  ): unknown => {
    const node = program.nodes.find(({ name }) => name === job.node)!
    const mayBeDropped = dropsRuns(node) && all.some((each) => each !== job && instanceOf(each) === instanceOf(job))
    const isCertain = isStarted && !mayBeDropped
    // A job that is cancelled cancels what it awaits.
    const passesOn = isDoomed || mayBeDropped || request?.mayBeCancelled === true
    let isBeforeRestart = job.ops.some(({ op }) => op === "restart")
    const valueOf = (op: Op, isAwaited: boolean): unknown => {
      switch (op.op) {
        case "step":
          steps.push({ step: op, job, isAwaited, isBeforeRestart })
          return op.id
        case "sleep":
        case "wait":
          return op.id
        case "map":
          return op.items.map(({ ops, fails }) => {
            const values = ops.map((each) => valueOf(each, true))
            return fails ? "rejected" : values
          })
        case "restart":
          isBeforeRestart = false
          return null
        case "call": {
          const mayBeCancelled = op.cancel !== undefined
          const asked = {
            mayBeCancelled: mayBeCancelled || (passesOn && !op.replyTo),
            replyKey: op.replyTo ? job.key : undefined,
          }
          const output = run(op.job, isCertain && isAwaited && !mayBeCancelled, { request: asked })
          return mayBeCancelled ? new OneOf(["cancelled", output]) : op.replyTo ? "accepted" : output
        }
        case "all":
          return op.branches.map((branch) => branch.map((each) => valueOf(each, true)))
        case "race":
          return new OneOf(op.entrants.map((each) => valueOf(each, op.awaitsLosers)))
        case "emit":
        case "timer":
          run(op.job, isCertain, { emittedBy: job })
          return null
        case "throw":
        case "break":
          return null
      }
    }
    const output = { job: job.id, values: job.ops.map((op) => valueOf(op, true)) }
    jobs.set(job.id, { job, output, isCertain, request, emittedBy: mayBeDropped ? undefined : emittedBy })
    return output
  }

  for (const { via, jobs: roots } of program.bursts) {
    for (const job of roots) {
      const request = { mayBeCancelled: via === "cancel", replyKey: via === "invoke" ? undefined : job.key }
      if (via === "cancelRun") run(job, false, {}, true)
      else run(job, via !== "cancel", via === "publish" ? {} : { request })
    }
  }
  return { jobs, steps, hasKeyCycle: hasKeyCycle(program) }
}
