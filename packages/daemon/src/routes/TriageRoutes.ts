import type { Triage } from "@evabus/admin"
import { TriageApi } from "@evabus/api"
import { operator, type Redact } from "@evabus/core"
import { storedErrorFor } from "@evabus/session"
import * as Effect from "effect/Effect"
import { implement, type Route, withKey } from "../http/Router.ts"
import { letterFor } from "../access/ShownErrors.ts"

export const makeTriageRoutes = (triage: Triage["Service"], redact: Redact): ReadonlyArray<Route> =>
  implement(TriageApi, ["operator"], {
    groups: ({ query }) =>
      Effect.map(triage.groups(query), (groups) => ({
        ...groups,
        items: groups.items.map((group) => ({
          ...group,
          pattern: redact(group.pattern),
          error: storedErrorFor(operator, group.error, redact),
        })),
      })),
    status: ({ params }) =>
      Effect.map(triage.status(params.id), (found) =>
        found.status === "dead" ? { ...found, letter: letterFor(operator, found.letter, redact) } : found,
      ),
    recording: ({ params }) => triage.recording(params.id),
    count: ({ payload }) => triage.count(payload),
    start: ({ payload, headers }) => triage.start(withKey(payload, headers)),
    list: () => Effect.map(triage.list, (items) => ({ items })),
    get: ({ params }) => triage.get(params.id),
    stop: ({ params }) => triage.stop(params.id),
  })
