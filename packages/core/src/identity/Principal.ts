import * as Schema from "effect/Schema"
import { Key } from "./Id.ts"
import type { Named } from "../Named.ts"
import { Tenant, type TenantLimit } from "./Tenant.ts"

/** Someone who has proved who they are. */
export const Principal = Schema.Struct({
  id: Key.check(Schema.isNonEmpty()),
  /** What they call themselves. It is their own text, so it proves nothing. */
  name: Schema.optionalKey(Schema.String),
  /**
   * The customer that they belong to. They can reach nothing outside it, and their ID counts only within it. For a user with no
   * tenant, leave the field out, since `undefined` is refused.
   */
  tenant: Schema.optionalKey(Tenant),
  roles: Schema.optionalKey(Schema.Array(Schema.String)),
  /** What else their sign-in said of them, such as a plan. */
  attributes: Schema.optionalKey(Schema.JsonObject),
}).annotate({ identifier: "Principal" })
export type Principal = Named<typeof Principal.Type>

/** Whoever runs evabus: the embedding program, or the holder of its token. No user can have this ID. */
export const operator: Principal = { id: "operator" }

/** Whom an agent acts for when an event wakes it: nobody, so with nobody's rights. No user can have this ID. */
export const bus: Principal = { id: "eva" }

export const isOperator = ({ id }: Principal): boolean => id === operator.id

/** Only the operator crosses tenants. A user without one reaches only what has none. */
export const tenantLimitOf = (principal: Principal): TenantLimit =>
  isOperator(principal) ? undefined : (principal.tenant ?? null)

/** Whoever `none()` lets in. Many people share this ID, so it is never proof that something is theirs. */
export const anonymous: Principal = { id: "anonymous" }

export const isAnonymous = ({ id }: Principal): boolean => id === anonymous.id
