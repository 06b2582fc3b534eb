import { expect, test } from "vitest"
import { EvaError, makeRedact, publicError, redactJson } from "../src/index.ts"

test("an error's context hides a secret that is a member's name, and all that a credential's name holds", () => {
  const context = {
    uses: { "zebra-4711-key": 3 },
    headers: { "set-cookie": ["sid=abc"], authorization: { scheme: "Digest", response: "6629fae4" } },
    password: 12_345_678,
    hasSecret: false,
  }
  const thrown = new EvaError({ kind: "internal", message: "Refused.", context })
  expect(publicError(thrown, makeRedact({ PAY_KEY: "zebra-4711-key" })).context).toEqual({
    uses: { "[redacted]": 3 },
    headers: { "set-cookie": "[redacted]", authorization: "[redacted]" },
    password: "[redacted]",
    hasSecret: false,
  })
})

test("long text in a field named token is hidden wherever it stands, and a short one or a count is kept", () => {
  const given = {
    token: "q7Zr41xK",
    sessionToken: "onlyletters",
    log: "sent q7Zr41xK",
    swap: { token: "ETH" },
    maxToken: 9,
  }
  const hidden = { token: "[redacted]", sessionToken: "[redacted]" }
  expect(redactJson(given, makeRedact())).toEqual({ ...given, ...hidden, log: "sent [redacted]" })
  const thrown = new EvaError({ kind: "internal", message: "Refused.", context: given })
  expect(publicError(thrown, makeRedact()).context).toMatchObject(hidden)
})
