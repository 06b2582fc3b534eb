import { execFileSync } from "node:child_process"
import { writeFileSync } from "node:fs"
import { join } from "node:path"
import { expect, test, vi } from "vitest"
import { actor, type Files, load, loadDir, problems, write } from "./Fixture.ts"

const valueOf = async (expression: string, before: string, files: Files = {}): Promise<unknown> => {
  const { services } = await load({ ...files, "services.ts": `${before}\nexport default { value: ${expression} }` })
  return services && Reflect.get(services, "value")
}

test.each<Files>([{}, { "package.json": '{"type":"module"}' }, { "package.json": '{"type":"commonjs"}' }])(
  "TypeScript loads as it is written, beside %j",
  async (manifest) => {
    const imports = `
      import { Size, Box, Shape } from "./lib/shapes"
      import { one } from "./lib/one.js"
      import { two } from "./lib"
      import { three } from "@/three"
      import four from "./lib/four.cjs"
      import five from "five"
      import six from "./lib/six.json"
      import again from "./lib/six.json" with { type: "json" }
      import text from "./lib/note.md?raw"
      const shape: Shape = await Promise.resolve(new Box(Size.Large))
      const [seven, file] = [require("node:path").basename(__dirname + "/7"), __filename.slice(-11)]`
    const value = await valueOf("[shape.size, one, two, three, four, five, six, again, seven, file, text]", imports, {
      ...manifest,
      "tsconfig.json": '{ // ours\n "compilerOptions": { "paths": { "@/*": ["./lib/*"] } } }',
      "lib/shapes.ts": `export enum Size { Large = "L" }
        export interface Shape { size: Size }
        export class Box { constructor(readonly size: Size) {} }`,
      "lib/one.ts": "export const one: number = 1",
      "lib/index.js": "export const two = 2",
      "lib/three.ts": "export const three = 3",
      "lib/four.cjs": 'module.exports = require("five") - 1',
      "node_modules/five/index.js": "module.exports = 5",
      "lib/six.json": "6",
      "lib/note.md": '`${a}` "b" \\ \u2028',
    })
    expect(value).toEqual(["L", 1, 2, 3, 4, 5, 6, 6, "7", "services.ts", '`${a}` "b" \\ \u2028'])
  },
)

test("a helper shared by two actors is evaluated once, and afresh by the next load", async () => {
  const counted = actor("{ count: next() }", 'import { next } from "../lib/counter"')
  const counter = (start: number): string => `let count = ${start}\nexport const next = () => ++count`
  const dir = write({ "actors/a.ts": counted, "actors/b.ts": counted, "lib/counter.ts": counter(0) })
  expect((await loadDir(dir)).definitions.actors).toMatchObject({
    a: { options: { state: { count: 1 } } },
    b: { options: { state: { count: 2 } } },
  })
  writeFileSync(join(dir, "lib/counter.ts"), counter(10))
  expect((await loadDir(dir)).definitions.actors).toMatchObject({ b: { options: { state: { count: 12 } } } })
})

test("a provided module wins over an installed one, and is loaded only if it is imported", async () => {
  const [running, unused] = [{}, vi.fn(async () => ({}))]
  const { services } = await load(
    { "services.ts": 'export { default } from "evabus/client"', "node_modules/evabus/client.js": "throw 1" },
    { modules: { "evabus/client": async () => ({ default: running }), evabus: unused } },
  )
  expect(services).toBe(running)
  expect(unused).not.toHaveBeenCalled()
})

test("import() works after loading, and one of a missing package is left to its catch", async () => {
  const later = await valueOf(
    'async () => [(await import("./late")).kind, await import("absent").catch(() => "none")]',
    "",
    {
      "late.ts": 'import { defineActor } from "evabus"\nexport const kind: string = typeof defineActor',
    },
  )
  expect(typeof later === "function" && (await later())).toEqual(["function", "none"])
})

test("every missing import and syntax error is reported once, at its own file and line", async () => {
  const usesHelper = actor("{ a }", 'import { a } from "../lib/broken"')
  expect(
    await problems({
      "actors/a.ts": usesHelper,
      "actors/b.ts": usesHelper,
      "actors/c.ts": actor("{ x, y }", "import x from \"./nowhere\"\nimport y from '@acme/left/pad'"),
      "actors/d.ts": actor("{ text }", 'import text from "../lib/note.md"'),
      "lib/note.md": "# Note",
      "lib/broken.ts": `// ${"日本語".repeat(20)}\nexport const a = = 1\n\n\n\n`,
    }),
  ).toEqual([
    'actors/c.ts:2: cannot find "./nowhere". Check the path.',
    'actors/c.ts:3: cannot find "@acme/left/pad". Check the name, or run "npm install @acme/left".',
    expect.stringMatching(/^lib\/broken\.ts:2: Unexpected token\./u),
    expect.stringMatching(/^lib\/note\.md: .*add "\?raw"/u),
  ])
})

// The test runner rewrites stack traces, so only a process of its own shows what a user sees.
const runInNode = (dir: string, script: string): string => {
  const prelude = `
    import { loadProject } from "@evabus/project"
    import * as Effect from "effect/Effect"
    const modules = { evabus: () => import("@evabus/agent-runtime") }
    const load = () => Effect.runPromise(loadProject({ dir: process.argv[1], modules }))\n`
  const options = { cwd: import.meta.dirname, encoding: "utf8" } as const
  return execFileSync(process.execPath, ["--input-type=module", "-e", prelude + script, dir], options)
}

const erased = "interface Erased {\n  a: 1\n}\n\n"

test("a stack trace has the lines of the file as it was written", () => {
  const dir = write({ "services.ts": `${erased}export default {\n  async fail() { throw new Error("No") },\n}` })
  const stack = runInNode(dir, "await (await load()).definitions.services.fail().catch((e) => console.log(e.stack))")
  expect(stack).toContain("services.ts:6:")
})

test("what is thrown while loading is reported at the user's line", () => {
  const dir = write({
    "actors/a.ts": actor("{}", `${erased}JSON.parse("{")`),
    "actors/b.ts": actor("{}", `${erased}import { gone } from "../lib/there"\ngone()`),
    "actors/c.ts": actor("{}", `${erased}import { defineTopic } from "evabus"\ndefineTopic("no slash", {})`),
    "lib/there.ts": "export const here = 1",
    "services.ts": `${erased}export default async () => {\n  throw new Error("No database")\n}`,
  })
  expect(runInNode(dir, "await load().catch((error) => console.log(error.message))").trim().split("\n")).toEqual([
    expect.stringMatching(/^actors\/a\.ts:6: .*JSON/u),
    expect.stringMatching(/^actors\/b\.ts:6: .*'gone'/u),
    expect.stringMatching(/^actors\/c\.ts:7: .*no slash/u),
    expect.stringMatching(/^services\.ts:6: No database\./u),
  ])
})

test("a value that cannot be printed, thrown while loading, is reported against its file", async () => {
  const source = "export default () => { const { proxy, revoke } = Proxy.revocable({}, {}); revoke(); throw proxy }"
  expect(await problems({ "services.ts": source })).toEqual([
    expect.stringMatching(/^services\.ts: .*cannot be printed/u),
  ])
})
