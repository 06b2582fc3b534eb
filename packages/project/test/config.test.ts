import { expect, onTestFinished, test, vi } from "vitest"
import { actor, load, loadDir, problems, write } from "./Fixture.ts"

test("a variable stays text, whatever it holds, except where a number or a boolean is wanted", async () => {
  const yaml = `
routes:
  - { pattern: "/\${ODD}/$\${KEPT}", to: "\${NAME}" }
workers:
  w:
    on: /\${UNSET:-jobs}/\${EMPTY:-all}
    concurrency: \${NAME}
    ordered: \${UNSET:-false}
    retry: { attempts: "\${NAME}", delay: "\${NAME} seconds" }
# \${ONLY_IN_A_COMMENT}
`
  const env = { NAME: "007", ODD: '"},$&#${NAME}', EMPTY: "" }
  expect(await load({ "eva.yaml": yaml, "actors/007.ts": actor() }, { env })).toMatchObject({
    routes: [{ pattern: '/"},$&#${NAME}/${KEPT}', to: "007" }],
    workers: { w: { on: "/jobs/all", concurrency: 7, ordered: false, retry: { attempts: 7, delay: "007 seconds" } } },
  })
})

test("a variable can give a rate, a loop's limit or a duration in milliseconds", async () => {
  const yaml = `
workers:
  w: { on: /jobs, rate: { limit: "\${N}", per: "\${N}", by: key }, loop: { maxHops: "\${N}" } }
retention:
  - maxAge: \${N}
adapters:
  api:
    type: http
    url: http://127.0.0.1:1
    headers: { timeout: "\${N}" }
    capabilities:
      api.get: { timeout: "\${N}", concurrency: { perTenant: "\${N}" }, breaker: { cooldown: "\${N}" } }
`
  expect(await load({ "eva.yaml": yaml }, { env: { N: "50" }, check: () => [] })).toMatchObject({
    workers: { w: { rate: { limit: 50, per: 50, by: "key" }, loop: { maxHops: 50 } } },
    retention: [{ maxAge: 50 }],
    adapters: {
      api: {
        headers: { timeout: "50" },
        capabilities: { "api.get": { timeout: 50, concurrency: { perTenant: 50 }, breaker: { cooldown: 50 } } },
      },
    },
  })
})

test("a variable that is unset or misspelled is reported once", async () => {
  expect(await problems({ "eva.yaml": "limits:\n  drain: ${constructor}\n  payloadBytes: ${SIZE-5}" })).toEqual([
    expect.stringMatching(/^eva\.yaml:2: the variable constructor is not set\. Set it/u),
    expect.stringMatching(/^eva\.yaml:3: a \$\{ here starts no variable/u),
  ])
})

test(".env reaches the settings and the user's code, and overrides nothing", async () => {
  vi.stubEnv("EVA_TEST_SET", "outside")
  vi.stubEnv("EVA_TEST_NEW", undefined)
  onTestFinished(() => void vi.unstubAllEnvs())
  const dir = write({
    ".env": '\ufeffEVA_TEST_NEW="4096"\r\n\r\n# a note\r\nexport EVA_TEST_SET=file\r\n',
    "eva.yaml": "limits:\n  payloadBytes: ${EVA_TEST_NEW}",
    "services.ts": "export default { seen: [process.env.EVA_TEST_NEW, process.env.EVA_TEST_SET] }",
  })
  expect(await loadDir(dir, { env: undefined })).toMatchObject({
    env: { EVA_TEST_NEW: "4096", EVA_TEST_SET: "outside" },
    definitions: { limits: { payloadBytes: 4096 }, services: { seen: ["4096", "outside"] } },
  })
})

const base = `workers:
  a: { on: [/a, /b], concurrency: "\${DEV_ONLY}", from: start }
  b: { on: /b }
`

test.each([{ env: { EVA_ENV: "live" } }, { environment: "live", env: { EVA_ENV: "other" } }])(
  "an overlay merges maps, replaces lists and removes with null, chosen by %j",
  async (options) => {
    const overlay = "workers:\n  a: { on: [/c], concurrency: 8 }\n  b: null"
    const { workers } = await load({ "eva.yaml": base, "eva.live.yml": overlay }, options)
    expect(workers).toEqual({ a: { on: ["/c"], concurrency: 8, from: "start" } })
  },
)

test("an overlay's section with every line commented out changes nothing", async () => {
  const files = { "eva.yaml": "workers:\n  a: { on: /a }", "eva.live.yaml": "workers:\n  # b: { on: /b }" }
  expect((await load(files, { environment: "live" })).workers).toEqual({ a: { on: "/a" } })
})

test("a problem is placed in the file that set the value", async () => {
  const files = { "eva.yaml": base, "eva.live.yaml": "\n\nworkers:\n  a:\n    on:\n      - /${LIVE_ONLY}" }
  expect(await problems(files, { environment: "live" })).toEqual([
    expect.stringMatching(/^eva\.live\.yaml:6: .*LIVE_ONLY/u),
    expect.stringMatching(/^eva\.yaml:2: .*DEV_ONLY/u),
  ])
})

test.each([
  ["a BOM and CRLF", "\ufeffworkers:\r\n\r\n  a:\r\n    on: /a\r\n"],
  ["empty sections", "---\nroutes:\nlimits:\nworkers:\n  a: { on: /a }"],
  ["anchors", "workers:\n  b: &common { on: /a }\n  a:\n    <<: *common"],
])("a file with %s loads like a plain one", async (_, yaml) => {
  expect((await load({ "eva.yaml": yaml })).workers?.["a"]).toEqual({ on: "/a" })
})

test.each<[string | Uint8Array, string]>([
  ["limits:\n\tdrain: 5", "eva.yaml:2: a tab indents"],
  ["limits: {}\nlimits: {}", "eva.yaml:2: this key is set twice"],
  ["limits: {}\n---\nroutes: []", "eva.yaml:2: a second YAML document"],
  ["\nlimits: { drain: ${DRAIN} }", "eva.yaml:2: a variable inside [ ] or { } needs quotes"],
  ["workers:\n  a:\n    on: **", "eva.yaml:3: a * here names no finished anchor"],
  ["limits: &loop\n  drain: *loop", "eva.yaml:2: a * here names no finished anchor"],
  ["- routes", "eva.yaml:1: this file must hold keys"],
  ["__proto__: {}", 'eva.yaml:1: unknown key "__proto__"'],
  [Buffer.from("\ufefflimits: {}", "utf16le"), "eva.yaml: this file is not UTF-8"],
])("broken settings are refused with the cause: %j", async (yaml, start) => {
  expect(await problems({ "eva.yaml": yaml })).toEqual([expect.stringContaining(start)])
})

test("eva.yaml beside eva.yml is refused", async () => {
  expect(await problems({ "eva.yaml": "", "eva.yml": "" })).toEqual(["eva.yml: eva.yaml exists too. Keep one of them."])
})
