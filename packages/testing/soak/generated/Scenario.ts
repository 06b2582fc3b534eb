import { type DeadLetter, isEvaError } from "@evabus/runtime"
import type { TestRuntime } from "@evabus/testing"
import type { Observer } from "./Observer.ts"
import { type Burst, flatten, jobsOf, type Program, REPLY_TOPIC, topicOf } from "./Program.ts"

// The outside world: it sends the program's bursts, and then acts as the operator until no work is left.

const FIRST_PAUSE_MILLIS = 100
const MAX_PAUSE_MILLIS = 10_000
/** Far longer than any program's own waits, and shorter than an invocation's deadline, which would end a deadlock. */
const MAX_STALL_MILLIS = 200_000
const MAX_ROUNDS = 300
const CANCEL_AFTER_MILLIS = [undefined, undefined, 0, 3, 5, 10, 30, 1000, 1005]

const send = async (eva: TestRuntime, observer: Observer, { via, jobs }: Burst): Promise<void> => {
  if (via === "publish" || via === "cancelRun") {
    const receipts = await eva.publish(
      jobs.map(({ id, node, key, tenant }) => ({ topic: topicOf(node), key, tenant, payload: id })),
    )
    for (const [index, { seq }] of via === "cancelRun" ? receipts.entries() : []) {
      const pause = CANCEL_AFTER_MILLIS[Math.floor(eva.random() * CANCEL_AFTER_MILLIS.length)]
      if (pause !== undefined) await eva.advance(pause)
      await eva.runs.cancel(`${jobs[index]!.node}:${seq}`)
    }
    return
  }
  const replyTo = via === "invoke" ? undefined : REPLY_TOPIC
  const invoked = jobs.map(async ({ id, node, key, tenant }) => {
    observer.responses.set(
      id,
      await eva.invoke({ target: { agent: node }, key, tenant, input: id, requestId: id, replyTo }),
    )
  })
  await Promise.all(invoked)
  if (via !== "cancel") return
  await eva.advance(Math.floor(eva.random() * 20))
  for (const { id, tenant } of jobs) observer.responses.set(id, await eva.cancel(id, { tenant }))
}

/** Cancels those of these jobs that have been invoked by now, and takes them out of the set. */
const cancelInvoked = async (eva: TestRuntime, observer: Observer, jobs: Set<unknown>): Promise<void> => {
  for (const { payload, requestId, tenant } of jobs.size > 0 ? await eva.published() : []) {
    if (requestId && typeof payload === "string" && jobs.delete(payload))
      observer.responses.set(payload, await eva.cancel(requestId, { tenant }))
  }
}

/** Retries one letter or all, in any order, so that a caller's letter sometimes goes before its callee's. */
const retrySome = async (eva: TestRuntime, observer: Observer, letters: Array<DeadLetter>): Promise<void> => {
  for (const { error } of letters) observer.repaired.add(error.message.split(": ").at(-1)!)
  for (let left = eva.random() < 0.5 ? 1 : letters.length; left > 0; left--) {
    const [letter] = letters.splice(Math.floor(eva.random() * letters.length), 1)
    // The retry of its caller may have retried it.
    await eva.retryDeadLetter(letter!.id).catch((error: unknown) => {
      if (!isEvaError(error) || error.kind !== "not_found") throw error
    })
  }
}

const operate = async (eva: TestRuntime, observer: Observer, program: Program): Promise<void> => {
  const ops = jobsOf(program).flatMap((job) => flatten(job.ops))
  const toCancel = new Set(ops.flatMap((op) => (op.op === "call" && op.cancel?.by === "operator" ? [op.job.id] : [])))
  const hasAgents = program.nodes.some(({ kind }) => kind === "agent")
  let [pause, actedAt] = [FIRST_PAUSE_MILLIS, eva.now()]
  for (let round = 0; round < MAX_ROUNDS; round++) {
    await eva.advance(pause)
    await cancelInvoked(eva, observer, toCancel)
    const { subscriptions, timers } = await eva.status()
    const letters = subscriptions.some(({ deadLetters }) => deadLetters > 0) ? await eva.dead() : []
    const approvals = hasAgents ? (await eva.approvals.list()).items : []
    if (letters.length + approvals.length > 0) {
      for (const { sessionId, requestId, input } of approvals) {
        observer.allowedAgain.push(input)
        await eva.approvals.answer({ sessionId, requestId, decision: "allow" }).catch((error: unknown) => {
          // A cancellation has withdrawn the request.
          if (!isEvaError(error) || error.kind !== "conflict") throw error
        })
      }
      if (letters.length > 0) await retrySome(eva, observer, letters)
      ;[pause, actedAt] = [FIRST_PAUSE_MILLIS, eva.now()]
      continue
    }
    const busy = subscriptions.flatMap(({ name, backlog, waiting = 0 }) =>
      backlog + waiting > 0 ? `${name} has ${backlog} and ${waiting} that wait` : [],
    )
    if (busy.length === 0 && timers === 0) return
    if (eva.now() - actedAt > MAX_STALL_MILLIS)
      throw new Error(`Stalled: ${[...busy, `${timers} timers are set`].join(", ")}.`)
    pause = Math.min(pause * 4, MAX_PAUSE_MILLIS)
  }
  throw new Error(
    `Retries do not help: ${(await eva.dead()).map(({ id, error }) => `${id} ${error.message}`).join(" ")}`,
  )
}

export const play = async (eva: TestRuntime, observer: Observer, program: Program): Promise<void> => {
  for (const burst of program.bursts) {
    if (burst.afterMillis > 0) await eva.advance(burst.afterMillis)
    await send(eva, observer, burst)
    if (burst.restarts) await eva.restart()
  }
  await operate(eva, observer, program)
}
