import type { Metrics } from "@evabus/adapter-telemetry"
import type { Bus } from "@evabus/agent-runtime"
import { MetricsApi } from "@evabus/api"
import * as Effect from "effect/Effect"
import * as Response from "effect/http/HttpServerResponse"
import { implement, type Route } from "../http/Router.ts"

const contentType = "text/plain; version=0.0.4; charset=utf-8"

export const makeMetricsRoutes = (bus: Bus["Service"], { scrape }: Metrics["Service"]): ReadonlyArray<Route> =>
  implement(MetricsApi, ["operator"], {
    scrape: () => Effect.map(Effect.flatMap(bus.status, scrape), (text) => Response.text(text, { contentType })),
  })
