import * as Schema from "effect/Schema"
import { denied } from "../error/EvaError.ts"
import { MAX_TENANT_BYTES } from "../Limits.ts"
import { type Diagnose, textParser } from "../parse/Parser.ts"
import { exceedsBytes, quote } from "../parse/Text.ts"

const diagnoseTenant: Diagnose = (text) =>
  text === "" || exceedsBytes(text, MAX_TENANT_BYTES) || /[\p{Cc}\p{Cs}]/u.test(text)
    ? `The tenant ${quote(text)} must be 1 to ${MAX_TENANT_BYTES} bytes of text without control characters.`
    : undefined

/** Names one customer, whose events, instances and sessions are apart from all others'. */
export const Tenant = Schema.String.check(Schema.makeFilter(diagnoseTenant))

export const parseTenant: (input: unknown) => string = textParser("A tenant", diagnoseTenant)

/** Checks a tenant that may be left out. */
export const optionalTenant = (input: unknown): string | undefined =>
  input === undefined ? undefined : parseTenant(input)

/** Spread it into an object that has the field `tenant` only if there is one. */
export const tenantField = (tenant: string | undefined): { readonly tenant?: string } =>
  tenant === undefined ? {} : { tenant }

// Both are part of the store's format. No tenant contains a control character.
export const TENANT_MARK = "\u001E\u0002\u001D"
const SEPARATOR = "\u001F"

/**
 * One string for a tenant and a key, different for each pair. Without a tenant it is the key itself, unless that key
 * imitates a tenant's.
 */
export const instanceKey = (tenant: string | undefined, key: string): string =>
  tenant === undefined && !key.startsWith(TENANT_MARK) ? key : TENANT_MARK + (tenant ?? "") + SEPARATOR + key

/** The tenant in an `instanceKey`. */
export const tenantOfInstance = (instance: string): string | undefined =>
  instance.startsWith(TENANT_MARK)
    ? instance.slice(TENANT_MARK.length, instance.indexOf(SEPARATOR)) || undefined
    : undefined

/** The key in an `instanceKey`, as users know it. */
export const keyOfInstance = (instance: string): string =>
  instance.startsWith(TENANT_MARK) ? instance.slice(instance.indexOf(SEPARATOR) + 1) : instance

/** All of a tenant's instance keys, and no others, are at least `from` and less than `to`. Each starts with `from`. */
export const instanceRange = (tenant: string): [from: string, to: string] => [
  TENANT_MARK + tenant + SEPARATOR,
  `${TENANT_MARK}${tenant} `,
]

/** What a caller can reach: one tenant, or with null only what has no tenant. Undefined is everything. */
export type TenantLimit = string | null | undefined

export const isWithin = (limit: TenantLimit, tenant: string | undefined): boolean =>
  limit === undefined || limit === (tenant ?? null)

/** The tenant that a caller means: the one that they name, or else their own. Throws if it is past their limit. */
export const chooseTenant = (limit: TenantLimit, named: unknown): string | undefined => {
  if (named === undefined) return limit ?? undefined
  const tenant = parseTenant(named)
  if (isWithin(limit, tenant)) return tenant
  const own = typeof limit === "string" ? `belong to the tenant ${quote(limit)}` : "belong to no tenant"
  throw denied(`You ${own}, and cannot act for ${quote(tenant)}.`)
}

/** Names a tenant in a call that otherwise means what has none. */
export interface InTenant {
  readonly tenant?: string | undefined
}
