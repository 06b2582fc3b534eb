import { createTestRuntime, simulate } from "evabus/testing"
import { beforeEach, expect, test, vi } from "vitest"
import { SECRET, signed } from "./lib/monitor.ts"

const dir = import.meta.dirname
const alert = { service: "checkout", summary: "12% of requests fail" }

beforeEach(() => {
  vi.stubEnv("ALERT_SECRET", SECRET).stubEnv("INCIDENT_MODEL", "")
  return () => void vi.unstubAllEnvs()
})

/** Like the real systems, these act once for each idempotency key. */
const fakes = () => {
  const acts = new Map<string, string>()
  return {
    acts,
    versions: async () => ["v42", "v41"],
    ask: async () => {},
    deploy: async (_: string, version: string, key: string) => void acts.set(key, `deploy ${version}`),
    page: async (text: string, key: string) => void acts.set(key, `page ${text}`),
  }
}

const decision = (run: string, approved: boolean) => ({
  topic: "/incidents/decided",
  key: "checkout",
  payload: { run, approved },
})

const openIncident = async () => {
  const services = fakes()
  const eva = await createTestRuntime({ dir, services, patience: "30 seconds" })
  const report = async (kind: string, payload: object, secret?: string): Promise<number> => {
    const { status } = await eva.fetch(signed(`http://localhost/alerts/${kind}`, payload, secret))
    await eva.settle()
    return status
  }
  await report("fired", alert)
  const run = (await eva.runs.list()).items[0]!.id
  return { eva, report, run, acts: () => [...services.acts.values()], [Symbol.asyncDispose]: () => eva.close() }
}

test("an approved rollback stays once that version is healthy, and a second alert starts nothing", async () => {
  await using incident = await openIncident()
  const { eva, report, run, acts } = incident
  expect(await report("fired", alert, btoa("wrong"))).toBe(401)
  expect(await report("fired", { summary: "No service" })).toBe(400)
  expect(await report("fired", alert)).toBe(202)
  await report("healthy", { service: "checkout", version: "v42" })
  expect(acts()).toEqual([])

  await eva.publish(decision(run, true))
  await eva.settle()
  expect((await eva.runs.get(run)).waitingFor).toMatchObject([{ name: "recovery" }])
  await report("healthy", { service: "checkout", version: "v41" })
  expect((await eva.runs.list()).items.map(({ status }) => status)).toEqual(["completed", "skipped"])
  expect(acts()).toEqual(["deploy v41"])
})

test.each([
  ["is refused", (run: string) => decision(run, false), "operator refused"],
  ["was approved for another run", () => decision("incident:999", true), "Nobody answered"],
])("a rollback that %s is not made, and someone is paged", async (_, decide, reason) => {
  await using incident = await openIncident()
  await incident.eva.publish(decide(incident.run))
  await incident.eva.advance("30 minutes")
  expect(incident.acts()).toEqual([expect.stringContaining(reason)])
})

test.each([true, false])(
  "wherever the process dies, each deploy and page is made once (recovers: %s)",
  async (recovers) => {
    await simulate({
      dir,
      runs: 20,
      horizon: "1 hour",
      patience: "30 seconds",
      services: fakes,
      async scenario(eva) {
        const { seq } = await eva.publish({ topic: "/alerts/fired", key: "checkout", payload: alert })
        await eva.publish(decision(`incident:${seq}`, true))
        const payload = { service: "checkout", version: "v41" }
        if (recovers) await eva.publish({ topic: "/alerts/healthy", key: "checkout", payload })
      },
      check: (_, { acts }) =>
        expect([...acts.values()]).toEqual(
          recovers ? ["deploy v41"] : ["deploy v41", "deploy v42", expect.stringContaining("not healthy")],
        ),
    })
  },
)
