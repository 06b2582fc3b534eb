import { tenantField, type TokenInfo } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { instant, labels, table } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { remark, show } from "../../Output.ts"

interface Grant extends Shared, Readonly<Record<"roles" | "publish" | "read" | "names", ReadonlyArray<string>>> {
  readonly user: string
  readonly tenant: string | undefined
}

export const create = ({ dir, json, user, tenant, roles, ...lists }: Grant): Promise<void> =>
  withDaemon(dir, async (eva) => {
    const granted = Object.entries(lists).filter(([, values]) => values.length > 0)
    const made = await eva.tokens.create({
      principal: { id: user, ...tenantField(tenant), ...(roles.length > 0 && { roles }) },
      scope: granted.length > 0 ? Object.fromEntries(granted) : undefined,
    })
    await show(json, made, ({ token }) => token)
    if (!json) remark(`This is the only time that it is shown. To revoke it: eva token revoke ${made.id}`)
  })

const describe = ({ items }: { items: ReadonlyArray<TokenInfo> }): string | Array<string> =>
  items.length === 0
    ? "No tokens."
    : table([
        ["ID", "USER", "CREATED", "ROLES", "PUBLISH", "READ", "NAMES"],
        ...items.map(({ id, principal, createdAt, scope = {} }) => [
          id,
          [principal.id, ...labels({ tenant: principal.tenant })].join("  "),
          instant(createdAt),
          ...[principal.roles, scope.publish, scope.read, scope.names].map((values) => values?.join(", ") || "-"),
        ]),
      ])

export const list = ({ dir, json }: Shared): Promise<void> =>
  withDaemon(dir, async (eva) => show(json, { items: await eva.tokens.list() }, describe))

export const revoke = ({ dir, json, id }: Shared & { readonly id: string }): Promise<void> =>
  withDaemon(dir, async (eva) => {
    await eva.tokens.revoke(id)
    await show(json, { id }, () => `Revoked ${id}.`)
  })
