import { createTestRuntime, simulate } from "evabus/testing"
import { beforeEach, expect, test, vi } from "vitest"
import { SECRETS, signed } from "./lib/monitor.ts"

const dir = import.meta.dirname
const alert = { service: "checkout", summary: "12% of requests fail" }
const health = { service: "checkout", version: "v41" }

beforeEach(() => {
  for (const [name, value] of Object.entries({ ...SECRETS, INCIDENT_MODEL: "" })) vi.stubEnv(name, value)
  return () => void vi.unstubAllEnvs()
})

/** Like the real systems, these act once for each idempotency key. */
const fakes = () => {
  const done = new Map<string, [tenant: string, act: string]>()
  return {
    acts: (tenant: string) => [...done.values()].flatMap(([whose, act]) => (whose === tenant ? [act] : [])),
    of: (tenant: string) => ({
      versions: async () => ["v42", "v41"],
      ask: async () => {},
      deploy: async (_: string, version: string, key: string) => void done.set(key, [tenant, `deploy ${version}`]),
      page: async (text: string, key: string) => void done.set(key, [tenant, `page ${text}`]),
    }),
  }
}

const decision = (run: string, approved: boolean, tenant = "acme") => ({
  topic: "/incidents/decided",
  tenant,
  key: "checkout",
  payload: { run, approved },
})

/** Acme's checkout has had three alerts, and its run waits for a decision. */
const openIncident = async () => {
  const services = fakes()
  const eva = await createTestRuntime({ dir, services, patience: "30 seconds" })
  const report = async (tenant: string, kind: string, payload: object, id?: string): Promise<number> => {
    const { status } = await eva.fetch(signed(tenant, `http://localhost/alerts/${kind}`, payload, id, eva.now()))
    await eva.settle()
    return status
  }
  for (const id of ["a", "b", "b", "c"]) await report("acme", "fired", { ...alert, summary: id }, id)
  await eva.advance("10 seconds")
  const run = (await eva.runs.list()).items[0]!.id
  const statuses = async (tenant: string) => (await eva.runs.list({ tenant })).items.map(({ status }) => status)
  return { eva, report, run, statuses, acts: services.acts, [Symbol.asyncDispose]: () => eva.close() }
}

test("a storm of alerts is one incident, and an approved rollback stays once that version is healthy", async () => {
  await using incident = await openIncident()
  const { eva, report, run, statuses, acts } = incident
  expect(JSON.stringify(await eva.published())).toContain('"alerts":["a","b","c"]')
  expect(await report("stranger", "fired", alert)).toBe(401)
  expect(await report("acme", "fired", { summary: "No service" })).toBe(400)
  expect(await report("acme", "fired", alert)).toBe(202)
  await eva.advance("10 seconds")
  await report("acme", "healthy", { ...health, version: "v42" })
  expect(acts("acme")).toEqual([])

  await eva.publish(decision(run, true))
  await eva.settle()
  expect((await eva.runs.get(run)).waitingFor).toMatchObject([{ name: "recovery" }])
  await report("acme", "healthy", health)
  expect(await statuses("acme")).toEqual(["completed", "skipped"])
  expect(acts("acme")).toEqual(["deploy v41"])
})

test("customers with the same service and webhook IDs have an incident and a budget each", async () => {
  await using incident = await openIncident()
  const { eva, report, run, statuses, acts } = incident
  await report("globex", "fired", alert, "a")
  await eva.advance("10 seconds")
  await eva.publish(decision(run, true))
  await report("globex", "healthy", health)
  expect([await statuses("acme"), await statuses("globex")]).toEqual([["waiting"], ["waiting"]])
  expect([acts("acme"), acts("globex")]).toEqual([["deploy v41"], []])
  const spent = (await eva.budgets.list()).filter(({ spentUsd }) => spentUsd > 0)
  expect(new Set(spent.map(({ name }) => name))).toEqual(new Set(["acme", "globex"]))
})

test("one customer's flood is held to its rate, and delays no other's incident", async () => {
  await using eva = await createTestRuntime({ dir, services: fakes(), patience: "30 seconds" })
  const fired = (tenant: string, key: string) => ({
    topic: "/alerts/fired",
    tenant,
    key,
    payload: { ...alert, service: key },
  })
  await eva.publish([...Array.from({ length: 40 }, (_, n) => fired("acme", `s${n}`)), fired("globex", "s0")])
  await eva.advance("10 seconds")
  const investigated = async (tenant: string) => (await eva.sessions.list({ tenant })).items.length
  expect([await investigated("acme"), await investigated("globex")]).toEqual([30, 1])
})

test.each([
  ["is refused", (run: string) => decision(run, false), "operator refused"],
  ["was approved for another run", () => decision("incident:999", true), "Nobody answered"],
  ["another customer approved", (run: string) => decision(run, true, "globex"), "Nobody answered"],
])("a rollback that %s is not made, and someone is paged", async (_, decide, reason) => {
  await using incident = await openIncident()
  await incident.eva.publish(decide(incident.run))
  await incident.eva.advance("30 minutes")
  expect([incident.acts("acme"), incident.acts("globex")]).toEqual([[expect.stringContaining(reason)], []])
})

test("wherever the process dies, each customer's deploys and pages are made once", async () => {
  await simulate({
    dir,
    runs: 20,
    horizon: "1 hour",
    patience: "30 seconds",
    services: fakes,
    async scenario(eva) {
      for (const tenant of ["acme", "globex"]) {
        const fired = { topic: "/alerts/fired", tenant, key: "checkout", payload: alert }
        const [first] = await eva.publish([fired, fired])
        await eva.publish(decision(`incident:${first!.seq}`, true, tenant))
      }
      await eva.publish({ topic: "/alerts/healthy", tenant: "acme", key: "checkout", payload: health })
    },
    check: (_, { acts }) =>
      expect([acts("acme"), acts("globex")]).toEqual([
        ["deploy v41"],
        ["deploy v41", "deploy v42", expect.stringContaining("not healthy")],
      ]),
  })
})
