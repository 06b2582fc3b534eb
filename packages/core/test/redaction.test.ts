import { expect, test } from "vitest"
import { EvaError, makeRedact, rememberSecret, storedError } from "../src/index.ts"

// Joined here, so that no scanner takes this file for a leak.
const shaped = (prefix: string, length: number): string => prefix + "A1b2C3d4".repeat(12).slice(0, length)

test("a secret is hidden as it is written in JSON, in a URL, in a form and in base64", () => {
  const secret = `p@ss "w/ö+rd`
  const spellings = [
    secret,
    JSON.stringify(secret).slice(1, -1),
    encodeURIComponent(secret),
    encodeURIComponent(secret).toLowerCase(),
    new URLSearchParams({ a: secret }).toString().slice(2),
    Buffer.from(secret).toString("base64"),
  ]
  expect(spellings.map(makeRedact({ DB_PASS: `${secret}\n` }))).toEqual(spellings.map(() => "[redacted]"))
})

test.each([
  { headers: { authorization: "Token open-sesame" } },
  { headers: { "x-auth": "open-sesame" } },
  { headers: { cookie: "theme=dark; id=open-sesame" } },
  { apiKeys: ["open-sesame"] },
  { secrets: { stripe: "open-sesame" } },
  { credentials: { "api.example.com": { "x-app": "open-sesame" } } },
  { database: "postgres://app:open%2Dsesame@db/shop" },
  { url: "https://example.com/?api_key=open-sesame" },
  { args: ["--api-key", "open-sesame"] },
  { args: ["--token=open-sesame"] },
  { args: ["--header", "Authorization: Bearer open-sesame"] },
  { pool: new Map([["password", "open-sesame"]]) },
])("a secret is found in %j", (settings) => {
  expect(makeRedact(settings)("Got open-sesame.")).toBe("Got [redacted].")
})

test("settings may hold cycles, getters, proxies and large data", () => {
  const { proxy, revoke } = Proxy.revocable({}, {})
  revoke()
  let reads = 0
  const services = {
    proxy,
    rows: Array.from({ length: 200_000 }, (_, id) => ({ id })),
    bytes: new Uint8Array(50_000_000),
    get lazy() {
      return reads++
    },
    self: {},
    client: { options: { apiKey: "open-sesame" } },
  }
  services.self = services
  expect([makeRedact(services)("open-sesame"), reads]).toEqual(["[redacted]", 0])
})

test("a secret that only a closure holds is hidden once it is remembered", () => {
  const redact = makeRedact()
  expect(redact("held-in-a-closure")).toBe("held-in-a-closure")
  rememberSecret("held-in-a-closure")
  expect(redact("held-in-a-closure")).toBe("[redacted]")
})

test.each([
  ...["sk-", "sk-ant-api03-", "sk_live_", "whsec_", "ghp_", "github_pat_", "glpat-", "xoxb-", "hf_", "gsk_"].map(
    (prefix) => ["Bad key <>.", shaped(prefix, 40)],
  ),
  ["Bad key <>.", shaped("AIza", 35)],
  ["Bad key <>.", shaped("AKIA", 16).toUpperCase()],
  [String.raw`"Bad key:\n<>"`, shaped("sk-", 40)],
  ["jwt <> expired", `${shaped("eyJ", 20)}.${shaped("eyJ", 30)}.${shaped("", 43)}`],
  ["<> is wrong", `-----BEGIN EC PRIVATE KEY-----\n${shaped("", 64)}\n-----END EC PRIVATE KEY-----`],
  ["authorization: bearer <>", "opensesame"],
  ["Sent Bearer <>", shaped("", 12)],
  ["redis://:<>@cache:6379", "p@ss"],
  ["GET /v1?page=2&access_token=<>&x=1", "abc"],
  ["GET /v1?key=<>", shaped("", 24)],
  ["GET /v1?X-Amz-Signature=<>", shaped("", 24)],
  ["host=db password=<> user=app", "hunter2"],
  [`{"client_secret":"<>","id":1}`, "hunter2-hunter2"],
  ["https://api.telegram.org/bot<>/getMe", shaped("123456789:", 35)],
  ["https://hooks.slack.com/services/<>", `T01/B02/${shaped("", 24)}`],
])("what has the shape of a credential is hidden in %s", (text, secret) => {
  expect(makeRedact()(text.replace("<>", secret))).toBe(text.replace("<>", "[redacted]"))
})

test.each([
  "Basic authentication failed. Bearer credentials are needed.",
  "See task-1234567890-1234567890-1234567890 and sk-learn-compatible-estimators-only",
  "GET /v1/state?key=order-7&after=12",
  `{"url":"http://localhost:8080","email":"ann@example.com"}`,
  `{"password":"required","key":"customer-1234"}`,
  "No column customer_id at https://example.com/token in us-international",
])("ordinary text stays as it is: %s", (text) => {
  const settings = {
    primaryKey: "customer_id",
    tokenUrl: "https://example.com/token",
    KEYBOARD_LAYOUT: "us-international",
    credentials: { username: "authentication" },
  }
  expect(makeRedact(settings)(text)).toBe(text)
})

test.each([
  "eyJ-",
  "sk-",
  "://a:",
  "?token",
  "&a-",
  "Bearer ",
  "password",
  `"secret":`,
  "1",
  " ",
  "-----BEGIN PRIVATE KEY-----",
])("two million characters of %j take time in proportion", (piece) => {
  const text = piece.repeat(2_000_000 / piece.length)
  const before = process.cpuUsage()
  makeRedact()(text)
  expect(process.cpuUsage(before).user).toBeLessThan(10_000_000)
})

test("an error's context hides what has a secret's name, and an error that cannot be read is still stored", () => {
  const error = new EvaError({ kind: "internal", message: "No.", context: { apiKey: "unheard-of", key: "order-1234" } })
  expect(storedError(error, makeRedact()).context).toEqual({ apiKey: "[redacted]", key: "order-1234" })
  const odd = new EvaError({ kind: "conflict", message: "No.", providerCode: Object.create(null) })
  expect(storedError(odd, makeRedact())).toEqual({ kind: "conflict", message: "No.", retryable: false })
})
