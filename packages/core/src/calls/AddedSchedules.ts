import { EvaError, invalid } from "../error/EvaError.ts"
import type { InspectCalls } from "../operator/Inspection.ts"
import type { InvokeInput, InvokeResponse } from "./Invoke.ts"
import { expectKeys } from "../parse/Options.ts"
import { allPages } from "./Paged.ts"
import type { Principal } from "../identity/Principal.ts"
import type { Info } from "../operator/Reports.ts"
import type { InTenant } from "../identity/Tenant.ts"

/** Ends the name of the actor that keeps an agent's run-time schedules. Each user's ID is one of its keys. */
export const REMINDERS = ".reminders"

/** One entry in that actor's state. */
export interface StoredSchedule {
  readonly id: string
  readonly message: string
  readonly sessionId: string
  /** The session's key, which for a channel's session leads to the next one at its address. */
  readonly key?: string | undefined
  readonly principal: Principal
  readonly cron?: string
  readonly timeZone?: string
  readonly due: number
}

/** Give one of `cron`, `at` and `inMinutes`. */
export interface NewSchedule {
  readonly agent: string
  /** Where the message goes. */
  readonly sessionId: string
  /** Whose schedule it is, and whom its turns act for. */
  readonly principal: Principal
  readonly message: string
  readonly cron?: string
  /** ISO 8601. Without an offset, it is a time in `timeZone`. */
  readonly at?: string
  readonly inMinutes?: number
  readonly timeZone?: string
}

export interface AddedSchedule extends InTenant, Pick<StoredSchedule, "id" | "message" | "cron" | "timeZone"> {
  readonly agent: string
  /** The ID of its principal. */
  readonly user: string
  /** In milliseconds since 1970. */
  readonly next: number
}

/** The schedules of agents that have `reminders`, made while the program runs. */
export interface AddedScheduleCalls {
  add(this: void, schedule: NewSchedule): Promise<AddedSchedule>
  /** Soonest first. */
  added(
    this: void,
    query?: InTenant & { readonly agent?: string | undefined; readonly user?: string | undefined },
  ): Promise<ReadonlyArray<AddedSchedule>>
  remove(this: void, schedule: Pick<AddedSchedule, "agent" | "user" | "tenant" | "id">): Promise<void>
}

/** An actor of the user's own may have such a name. */
const storedIn = (state: unknown): ReadonlyArray<StoredSchedule> =>
  Array.isArray(state) ? state.filter((each) => typeof each?.due === "number" && each.principal) : []

interface Caller {
  invoke(request: InvokeInput): Promise<InvokeResponse>
  info(): Promise<Info>
  readonly inspect: Pick<InspectCalls, "instances">
}

/** They need no route of their own, so a runtime and a client share this code. */
export const addedScheduleCalls = (eva: () => Caller): AddedScheduleCalls => {
  /** All the agents that have `reminders`, or only `wanted`. */
  const agentsOf = async (wanted: string | undefined): Promise<Array<string>> => {
    const { actors } = await eva().info()
    const names = new Set<string>(actors.map(({ name }) => name))
    const all = actors.flatMap(({ name, kind }) => (kind === "agent" && names.has(name + REMINDERS) ? [`${name}`] : []))
    if (wanted === undefined) return all
    if (all.includes(wanted)) return [wanted]
    throw new EvaError({ kind: "not_found", message: `There is no agent ${wanted} with the option reminders.` })
  }

  const ask = async (agent: string, key: string, tenant: string | undefined, input: object): Promise<unknown> => {
    await agentsOf(String(agent))
    const response = await eva().invoke({ target: { agent: agent + REMINDERS }, key, tenant, input })
    if ("error" in response) throw new EvaError(response.error)
    const output: { refused?: string } = Object("output" in response && response.output)
    if (output.refused !== undefined) throw invalid(output.refused)
    return output
  }

  return {
    async add({ agent, ...add }) {
      if (typeof add.principal?.id !== "string") throw invalid(`A schedule needs a principal, such as { id: "ann" }.`)
      const { id: user, tenant } = add.principal
      const { next, ...made } = Object(await ask(agent, user, tenant, { add }))
      // oxlint-disable-next-line no-restricted-globals -- parsing a date reads no clock
      return { ...made, agent, user, ...(tenant !== undefined && { tenant }), next: Date.parse(next) }
    },
    async added(query = {}) {
      expectKeys("The query of schedules.added", query, ["agent", "user", "tenant"])
      const found: Array<AddedSchedule> = []
      for (const agent of await agentsOf(query.agent)) {
        const pages = allPages((after) => eva().inspect.instances(agent + REMINDERS, { after, tenant: query.tenant }))
        for await (const { key: user, state, ...tenant } of pages) {
          if (user !== (query.user ?? user)) continue
          for (const { due: next, sessionId: _, key: __, principal: ___, ...shown } of storedIn(state))
            found.push({ ...shown, agent, user, ...tenant, next })
        }
      }
      return found.toSorted((a, b) => a.next - b.next)
    },
    async remove({ agent, user, tenant, id }) {
      await ask(agent, user, tenant, { remove: id })
    },
  }
}
