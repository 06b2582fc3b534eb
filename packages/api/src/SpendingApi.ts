import { BudgetBalance, UsageReport } from "@evabus/core"
import * as HttpApiEndpoint from "effect/http-api/HttpApiEndpoint"
import * as HttpApiGroup from "effect/http-api/HttpApiGroup"
import * as OpenApi from "effect/http-api/OpenApi"
import * as Schema from "effect/Schema"
import { Bearer, idempotent } from "./Bearer.ts"

const { get, post } = HttpApiEndpoint
const text = Schema.optionalKey(Schema.String)
const subject = { tenant: text, agent: text, session: text }

export const SpendingApi = HttpApiGroup.make("spending")
  .add(
    get("usage", "/v1/usage", {
      query: { by: text, from: text, to: text, tenant: text, agent: text, model: text },
      success: UsageReport,
    }).annotate(
      OpenApi.Summary,
      "What model calls have cost. `by` lists any of day, tenant, agent and model, with commas",
    ),
    get("budgets", "/v1/budgets", {
      query: subject,
      success: Schema.Struct({ items: Schema.Array(BudgetBalance) }),
    }).annotate(OpenApi.Summary, "What is spent of each budget, and how many turns wait for it"),
    post("raise", "/v1/budgets/raise", {
      headers: idempotent,
      payload: Schema.Struct({
        ...subject,
        usd: Schema.Finite,
        per: Schema.optionalKey(Schema.Union([Schema.String, Schema.Natural])),
      }),
      success: BudgetBalance,
    }).annotate(OpenApi.Summary, "Add to a budget for its present period"),
  )
  .middleware(Bearer)
