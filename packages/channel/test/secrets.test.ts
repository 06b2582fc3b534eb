import { makeRedact } from "@evabus/core"
import { expect, test } from "vitest"
import { basic, bearer } from "../src/Authenticators.ts"

test("an authenticator's secret is redacted, and its user name is not", () => {
  bearer({ token: "only-in-a-closure" })
  basic({ username: "administrator", password: "open-sesame" })
  expect(makeRedact()("administrator open-sesame only-in-a-closure")).toBe("administrator [redacted] [redacted]")
})
