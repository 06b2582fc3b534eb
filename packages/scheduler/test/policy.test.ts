import * as Arbitrary from "effect/Arbitrary"
import * as Effect from "effect/Effect"
import { expect, test } from "vitest"
import { listOf, oneOf, property, upTo } from "../../eventbus/test/Harness.ts"
import { allot } from "../src/cluster/Permits.ts"
import { AGING_TURNS, AWAITED, MAX_NEWCOMERS_IN_A_ROW, Queued, UNRATED } from "../src/flow/FairQueue.ts"
import { Policy } from "../src/flow/Policy.ts"

class Work extends Queued {
  readonly tenant: string
  readonly priority: number
  readonly flags: number
  isLent = false

  constructor(policy: Policy<Work>, tenant: string, priority = 0, flags = 0) {
    super()
    this.tenant = tenant
    this.priority = priority
    this.flags = flags
    policy.ready.push(this, tenant, priority, flags)
  }
}

const add = (policy: Policy<Work>, tenant: string, priority = 0): Work => new Work(policy, tenant, priority)

const TENANTS = ["", "a", "b", "c"] as const

/** Starts and ends the next work. */
const runNext = (policy: Policy<Work>): Work => {
  const work = policy.next()!
  policy.ready.take(work)
  return work
}

property(
  "work starts exactly when the limits allow it, in its tenant's order, and no tenant is passed over for long",
  300,
  Arbitrary.all({
    limit: oneOf(1, 2, 5),
    perTenant: oneOf(undefined, 1, 2),
    steps: listOf(
      Arbitrary.all({
        action: oneOf(
          "add",
          "add",
          "add",
          "add",
          "end",
          "end",
          "lend",
          "reclaim",
          "withdraw",
          "throttle",
          "unthrottle",
        ),
        tenant: oneOf(...TENANTS),
        priority: oneOf(0, 0, 1, -1),
        flags: oneOf(0, 0, 0, AWAITED, UNRATED, AWAITED | UNRATED),
        which: upTo(7),
      }),
      120,
    ),
  }),
  function* ({ limit, perTenant, steps }) {
    yield* Effect.void
    const policy = new Policy<Work>({ limit, perTenant })
    const [queued, running, throttled] = [new Set<Work>(), new Set<Work>(), new Set<string | undefined>()]
    const passedOver = new Map<string, number>()
    const count = (tenant: string | undefined, withLent: boolean): number =>
      [...running].filter((each) => (tenant ?? each.tenant) === each.tenant && (withLent || !each.isLent)).length
    const hasPlace = (tenant: string, withLent: boolean): boolean =>
      count(undefined, withLent) < limit && count(tenant, withLent) < (perTenant ?? Infinity)
    const mayStart = ({ tenant, flags }: Work): boolean =>
      hasPlace(tenant, !(flags & AWAITED)) &&
      Boolean(flags & UNRATED || !(throttled.has(tenant) || throttled.has(undefined)))

    for (const { action, tenant, priority, flags, which } of steps) {
      const [holder, waiter] = [[...running][which % running.size], [...queued][which % queued.size]]
      const scope = which === 0 ? undefined : tenant
      if (action === "add") queued.add(new Work(policy, tenant, priority, flags))
      else if (action === "throttle") {
        throttled.add(scope)
        policy.throttle(scope)
      } else if (action === "unthrottle" && throttled.delete(scope)) policy.unthrottle(scope)
      else if (action === "withdraw" && waiter && queued.delete(waiter)) waiter.dequeue()
      else if (action === "end" && holder && running.delete(holder)) policy.free(holder.tenant, holder.isLent)
      else if (action === "lend" && holder?.isLent === false) {
        holder.isLent = true
        policy.lend(holder.tenant)
      } else if (action === "reclaim" && holder?.isLent) {
        expect(policy.mayReclaim(holder.tenant)).toBe(hasPlace(holder.tenant, false))
        holder.isLent = !hasPlace(holder.tenant, false)
        if (!holder.isLent) policy.reclaim(holder.tenant)
      }

      for (let work = policy.next(); work; work = policy.next()) {
        const { tenant: chosen, priority: level, flags: kind } = work
        expect(mayStart(work)).toBe(true)
        expect(
          [...queued].find((each) => each.tenant === chosen && each.priority === level && each.flags === kind),
        ).toBe(work)
        for (const other of TENANTS) {
          const couldStart = other !== chosen && [...queued].some((each) => each.tenant === other && mayStart(each))
          passedOver.set(other, couldStart ? (passedOver.get(other) ?? 0) + 1 : 0)
          expect(passedOver.get(other)).toBeLessThanOrEqual((MAX_NEWCOMERS_IN_A_ROW + 1) * TENANTS.length)
        }
        policy.ready.take(work)
        policy.take(chosen)
        queued.delete(work)
        running.add(work)
      }
      expect([...queued].filter(mayStart)).toEqual([])
      expect(policy.ready.length).toBe(queued.size)
    }
  },
)

property(
  "tenants that have work get equal turns, however much each has and whatever its priority",
  50,
  listOf(Arbitrary.all({ extra: upTo(200), priority: upTo(3) }), 12),
  function* (tenants) {
    yield* Effect.void
    const policy = new Policy<Work>({ limit: 1 })
    tenants.forEach(({ extra, priority }, n) =>
      Array.from({ length: 20 + extra }, () => new Work(policy, `t${n}`, priority)),
    )
    const started = Array.from({ length: 15 * tenants.length }, () => runNext(policy).tenant)
    const turns = tenants.map((_, n) => started.filter((tenant) => tenant === `t${n}`).length)
    for (const count of turns) expect(Math.abs(count - 15)).toBeLessThanOrEqual(2)
  },
)

test("a tenant that had nothing queued goes next", () => {
  const policy = new Policy<Work>({ limit: 1 })
  for (let n = 0; n < 300; n++) add(policy, `busy ${n % 3}`)
  for (let n = 0; n < 10; n++) runNext(policy)
  const work = new Work(policy, "quiet")
  expect(runNext(policy)).toBe(work)
})

test("higher priorities go first, and the lowest still moves under an endless supply of the highest", () => {
  const policy = new Policy<Work>({ limit: 1 })
  for (const priority of [0, 0, 1]) add(policy, "", priority)
  const started = Array.from({ length: 3 * AGING_TURNS }, () => (new Work(policy, "", 2), runNext(policy).priority))
  const high = Array.from({ length: AGING_TURNS - 1 }, () => 2)
  expect(started).toEqual([...high, 0, ...high, 0, ...high, 1])
})

const claims = Arbitrary.all({
  held: listOf(oneOf("a", "b"), 2),
  asked: listOf(Arbitrary.all({ tenant: oneOf("a", "b", "c"), since: upTo(9) }), 4),
})

property(
  "the nodes of a cluster are granted as many places as the limits leave, evenly among tenants, and a tenant's oldest requests first",
  200,
  Arbitrary.all({ limit: oneOf(1, 3, 8), perTenant: oneOf(1, 2, 9), nodes: listOf(claims, 3) }),
  function* ({ limit, perTenant, nodes }) {
    yield* Effect.void
    const granted = allot({ limit, perTenant, isShared: true }, nodes)
    const all = [...nodes.flatMap(({ held }) => held), ...Array.from(granted, ({ tenant }) => tenant)]
    for (const request of nodes.flatMap(({ asked }) => asked)) {
      const own = all.filter((tenant) => tenant === request.tenant).length
      if (granted.has(request)) expect([all.length <= limit, own <= perTenant]).toEqual([true, true])
      else {
        expect(all.length >= limit || own >= perTenant).toBe(true)
        for (const other of granted)
          expect(all.filter((tenant) => tenant === other.tenant).length).toBeLessThanOrEqual(own + 1)
        expect([...granted].filter(({ tenant, since }) => tenant === request.tenant && since > request.since)).toEqual(
          [],
        )
      }
    }
  },
)
