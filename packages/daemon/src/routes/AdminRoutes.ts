import type { Admin } from "@evabus/admin"
import { AdminApi } from "@evabus/api"
import * as Effect from "effect/Effect"
import { implement, type Route, withKey } from "../http/Router.ts"

export const makeAdminRoutes = (admin: Admin["Service"]): ReadonlyArray<Route> =>
  implement(AdminApi, ["operator"], {
    backup: ({ payload }) => admin.backup(payload),
    held: () => Effect.map(admin.held(), (held) => ({ held })),
    release: () => admin.release(),
    pause: ({ params, payload, headers }) => admin.pause(params.name, withKey(payload, headers)),
    resume: ({ params, headers }) => admin.resume(params.name, withKey({}, headers)),
    dropOrphan: ({ params }) => admin.dropOrphan(params.name),
    renameOrphan: ({ params, payload }) => admin.renameOrphan(params.name, payload),
    replay: ({ params, payload }) => admin.replay(params.name, payload),
    import: ({ payload }) => admin.import(payload),
    deleteTenant: ({ params }) => admin.deleteTenant(params.tenant),
    compact: () => admin.compact(),
    prune: ({ payload }) => admin.prune(payload),
    sql: ({ payload }) => admin.sql(payload),
    doctor: ({ query }) => admin.doctor(query),
  })
