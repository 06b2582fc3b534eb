import { expect, test } from "vitest"
import { generate } from "../soak/generated/Generate.ts"
import { expectedOf, matches } from "../soak/generated/Model.ts"
import { awaitedBy, flatten, type Job, jobsOf, type Op, type Program } from "../soak/generated/Program.ts"
import { runProgram, soak } from "../soak/generated/Soak.ts"

const programs = Array.from({ length: 300 }, (_, seed) => generate(seed))
const opsOf = (program: Program): Array<Op> => jobsOf(program).flatMap(({ ops }) => flatten(ops))

const job = (id: string, key: string, ...ops: Array<Op>): Job => ({ id, node: "a", key, ops })
const step = (id: string) => ({ op: "step", id, name: id, millis: 0 }) as const
const published = (...jobs: Array<Job>): Program => ({
  nodes: [{ name: "a", kind: "actor", concurrency: 1 }],
  bursts: [{ afterMillis: 0, via: "publish", jobs }],
})

test("generated programs do what the model says, under every kind of fault", async () => {
  const { faults } = await soak({ first: 41, seeds: 40, shrinkMillis: 0 })
  expect(Object.keys(faults)).toHaveLength(10)
})

test("a crash while a replay reads its answers leaves no unhandled rejection", async () => {
  expect(await soak({ first: 6802, seeds: 1, without: ["workflows"], shrinkMillis: 0 })).toMatchObject({ runs: 1 })
})

test("two keys that await each other both finish, once the one that failed is retried", async () => {
  const crossing = (own: string, other: string): Job =>
    job(own, own, { ...step(`${own} first`), millis: 5 }, { op: "call", job: job(`for ${own}`, other) })
  const program: Program = {
    ...published(crossing("x", "y"), crossing("y", "x")),
    nodes: [{ name: "a", kind: "actor", concurrency: 2 }],
  }
  expect(expectedOf(program).hasKeyCycle).toBe(true)
  await runProgram(program, { seed: 1, runs: 8 })
})

test("a seed always gives the same program, which is plain data", () => {
  expect(JSON.parse(JSON.stringify(programs))).toStrictEqual(programs.map((_, seed) => generate(seed)))
})

test("programs use every op and way to cancel, call back into a full node, and wait for each other's keys", () => {
  const ops = programs.flatMap(opsOf)
  const cancels = ops.flatMap((op) => (op.op === "call" && op.cancel ? [op.cancel.by] : []))
  const reentered = programs.flatMap((program) =>
    program.nodes.filter(
      ({ name, concurrency }) =>
        concurrency === 1 &&
        jobsOf(program).some((each) => each.node === name && awaitedBy(each).some(({ node }) => node === name)),
    ),
  )
  expect(new Set(ops.map(({ op }) => op)).size).toBe(12)
  expect(new Set(cancels)).toEqual(new Set(["signal", "id", "operator"]))
  expect(new Set(reentered.map(({ kind }) => kind))).toEqual(new Set(["actor", "agent", "workflow"]))
  expect(programs.some((program) => expectedOf(program).hasKeyCycle)).toBe(true)
})

test("some programs have tenants with one key, and batches of several jobs", () => {
  const hasNamesakes = (program: Program): boolean =>
    Map.groupBy(jobsOf(program), ({ node, key }) => `${node} ${key}`)
      .values()
      .some((own) => new Set(own.map(({ tenant }) => tenant)).size === 3)
  expect(programs.some((program) => hasNamesakes(program) && program.nodes.some(({ batch }) => batch))).toBe(true)
})

test("a feature that is left out is in no program", () => {
  const plain = programs.map((_, seed) => generate(seed, ["race", "keyCycles"]))
  expect(plain.flatMap(opsOf).filter(({ op }) => op === "race")).toEqual([])
  expect(plain.filter((program) => expectedOf(program).hasKeyCycle)).toEqual([])
})

test("the model lets either entrant win a race, and does not let two branches swap their results", () => {
  const race: Op = { op: "race", id: "r", awaitsLosers: true, entrants: [step("x"), step("y")] }
  const all: Op = { op: "all", branches: [[step("p")], [step("q")]] }
  const { output } = expectedOf(published(job("j", "k", race, all))).jobs.get("j")!
  const allows = (winner: string, ...branches: Array<string>): boolean =>
    matches(output, { job: "j", values: [winner, branches.map((value) => [value])] })
  expect([allows("x", "p", "q"), allows("y", "p", "q")]).toEqual([true, true])
  expect([allows("p", "p", "q"), allows("x", "q", "p"), allows("x", "p")]).toEqual([false, false, false])
})

test("a failure prints its seed, and the program without the parts that it does not need", async () => {
  // One ID for two jobs looks like a job that finished twice.
  const twice = published(job("twin", "k"), job("bystander", "k", step("s")), job("twin", "k"))
  const error = await soak({ first: 7, seeds: 1, programOf: () => twice }).catch((thrown: unknown) => thrown)
  expect(String(error)).toMatch(/--first 7 --seeds 1.*twin finished 2 times.*with this program.*id: 'twin'/su)
  expect(String(error)).not.toContain("bystander")
})
