import type { Admin } from "@evabus/admin"
import { AdminApi } from "@evabus/api"
import * as Effect from "effect/Effect"
import { implement, type Route } from "./Router.ts"

export const makeAdminRoutes = (admin: Admin["Service"]): ReadonlyArray<Route> =>
  implement(AdminApi, ["operator"], {
    backup: ({ payload }) => admin.backup(payload),
    held: () => Effect.map(admin.held(), (held) => ({ held })),
    release: () => admin.release(),
    pause: ({ params, payload }) => admin.pause(params.name, payload),
    resume: ({ params }) => admin.resume(params.name),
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
