import type { DeliveryOptions, FlowOptions } from "@evabus/agent-runtime"
import {
  type ActorContext,
  type AnyActor,
  type AnyWorkflow,
  defineActor,
  defineAgent,
  defineTool,
  defineWorkflow,
  EvaError,
  scriptedModel,
  type ToolContext,
} from "@evabus/runtime"
import { z } from "zod"
import { relay, runFlow } from "./Flow.ts"
import { type Context, Interpreter, type Outside, unavailable, watchdogOf } from "./Interpret.ts"
import type { Observer } from "./Observer.ts"
import {
  DONE_TOPIC,
  type Job,
  jobsOf,
  limitOf,
  type Node,
  type NodeKind,
  type Op,
  type Output,
  type Program,
  topicOf,
} from "./Program.ts"

// Turns a program's nodes into definitions, as a user would write them.

/** What the nodes of one program share. */
interface Scope {
  job(this: void, id: unknown): Job
  /** That of the run under way. */
  observer(): Observer
}

/** More attempts than the faults and the `throw` ops of one run can use up. */
const retry = { attempts: 50, delay: 10, maxDelay: 100 }

// `services` is untyped unless a project registers it, and the run gives `Outside`.
const outsideOf = ({ services }: Pick<ActorContext, "services">): Outside => services as Outside

/** A batch for an agent or a workflow holds one job, since the model expects a turn or a run for each. */
const flowOf = (node: Node): Pick<DeliveryOptions, "concurrency" | "rate"> & FlowOptions<string> => {
  const { concurrency, flowControl, perTenant = flowControl ? concurrency : undefined, batch } = node
  return {
    concurrency: perTenant ? { limit: limitOf(node), perTenant } : concurrency,
    ...(flowControl && {
      rate: { limit: 1000, per: "1 second", by: "key" },
      priority: ({ seq }) => seq % 3,
      batch: { size: 1 },
    }),
    ...(batch && { batch }),
  }
}

/** Its state is the list of the jobs that its key has finished. */
const actorOf = (node: Node, scope: Scope): AnyActor => {
  /** Gives the last job's output. An invocation is never batched. */
  const perform = async (ids: Array<unknown>, ctx: ActorContext<Array<string> | undefined>): Promise<unknown> => {
    const { emit, invoke, step, cancel, timer, attempt, signal, now, tenant } = ctx
    const context = { emit, invoke, step, cancel, timer, attempt, signal, now, tenant, services: outsideOf(ctx) }
    const interpreter = new Interpreter(scope.observer(), node, context, ctx)
    let output: Output | undefined
    for (const job of ids.map(scope.job)) {
      // Before the ops, so that an attempt which fails has a change to discard.
      ctx.state?.push(job.id)
      output = { job: job.id, values: await interpreter.run(job.ops) }
      ctx.emit(DONE_TOPIC, output)
    }
    return output
  }
  return defineActor<string, Array<string> | undefined>({
    on: topicOf(node.name),
    ...flowOf(node),
    retry,
    onDead: node.holds ? "hold" : "skip",
    ordered: !node.unordered,
    state: node.unordered ? undefined : new Array<string>(),
    handle: ({ payload }, ctx) => perform([payload], ctx),
    ...((node.flowControl ?? node.batch) && {
      handleBatch: (events, ctx) =>
        perform(
          events.map(({ payload }) => payload),
          ctx,
        ),
    }),
    onTimer: ({ name, payload }, ctx) => (ctx.timer.cancel(watchdogOf(name)), perform([payload], ctx)),
  })
}

/** An agent takes one model call for each op of a job. It calls a tool for each branch of an `all`, and else one tool. */
const branchesOf = (op: Op): ReadonlyArray<ReadonlyArray<Op>> => (op.op === "all" ? op.branches : [[op]])

const ToolInput = z.object({ job: z.string(), op: z.int(), branch: z.int() })

/** The ops that a tool call with this input carries out. */
export const opsOfToolCall = (input: unknown, jobOf: (id: string) => Job): ReadonlyArray<Op> => {
  const { job, op, branch } = ToolInput.parse(input)
  return branchesOf(jobOf(job).ops[op]!)[branch]!
}

const contextOfTool = (ctx: ToolContext): Context => ({
  emit: ctx.emit,
  invoke: ctx.invoke,
  services: outsideOf(ctx),
  signal: ctx.abortSignal,
  tenant: ctx.tenant,
  attempt: 1,
  cancel: unavailable,
  timer: { set: unavailable, cancel: unavailable },
  async step(_, code) {
    ctx.abortSignal.throwIfAborted()
    // The interpreter's steps give promises, and never an Effect.
    return code({ idempotencyKey: ctx.idempotencyKey, signal: ctx.abortSignal }) as never
  },
})

const agentOf = (node: Node, scope: Scope): ReturnType<typeof defineAgent> => {
  const tool = (idempotent: boolean): ReturnType<typeof defineTool> =>
    defineTool({
      description: "Carries out ops.",
      inputSchema: ToolInput,
      idempotent,
      execute: (input, ctx) =>
        new Interpreter(scope.observer(), node, contextOfTool(ctx), ctx.session.id).run(
          opsOfToolCall(input, scope.job),
        ),
    })
  const model = scriptedModel(({ lastText, messages }) => {
    const { id, ops } = scope.job(lastText)
    const turn = messages.slice(messages.findLastIndex(({ role }) => role === "user"))
    const rounds = turn.flatMap((message) => (message.role === "tool" ? [message.results] : []))
    const next = ops[rounds.length]
    if (next) {
      const name = next.op === "step" && !next.idempotent ? "once" : "repeatable"
      const call = (branch: number) => ({ name, input: { job: id, op: rounds.length, branch } })
      return { toolCalls: branchesOf(next).map((_, branch) => call(branch)) }
    }
    const values = rounds.map((results, index) => {
      const branches = results.map(({ text, isError }): Array<unknown> => (isError ? [text] : JSON.parse(text)))
      return ops[index]!.op === "all" ? branches : branches[0]![0]
    })
    return JSON.stringify({ job: id, values } satisfies Output)
  })
  return defineAgent({
    on: topicOf(node.name),
    message: ({ payload }) => scope.job(payload).id,
    reply: DONE_TOPIC,
    emits: "/**",
    ...flowOf(node),
    retry,
    stallTimeout: "1 second",
    model,
    tools: { once: tool(false), repeatable: tool(true) },
  })
}

const workflowOf = (node: Node, scope: Scope): AnyWorkflow =>
  defineWorkflow({
    on: topicOf(node.name),
    ...flowOf(node),
    overlap: node.overlap,
    retry,
    ...(node.flowControl
      ? { runBatch: ([event], ctx) => runFlow(scope.observer(), node, scope.job, event!.payload, ctx) }
      : { run: ({ payload }, ctx) => runFlow(scope.observer(), node, scope.job, payload, ctx) }),
  })

export interface Definitions {
  readonly workflows: Record<string, AnyWorkflow>
  readonly actors: Record<string, AnyActor>
  readonly agents: Record<string, ReturnType<typeof defineAgent>>
}

export const definitionsOf = (program: Program, observer: () => Observer): Definitions => {
  const jobs = new Map<unknown, Job>(jobsOf(program).map((job) => [job.id, job]))
  const job = (id: unknown): Job => {
    const found = jobs.get(id)
    if (found) return found
    throw new EvaError({ kind: "not_found", message: `The program has no job ${JSON.stringify(id)}.` })
  }
  const ofKind = <A>(kind: NodeKind, define: (node: Node, scope: Scope) => A): Record<string, A> =>
    Object.fromEntries(
      program.nodes.filter((node) => node.kind === kind).map((node) => [node.name, define(node, { job, observer })]),
    )
  const workflows = ofKind("workflow", workflowOf)
  const actors = { ...ofKind("actor", actorOf), ...(Object.keys(workflows).length > 0 && { relay }) }
  return { actors, agents: ofKind("agent", agentOf), workflows }
}
