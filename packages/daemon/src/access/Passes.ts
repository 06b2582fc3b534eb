import { createHmac, randomBytes, timingSafeEqual } from "node:crypto"

/** A `link` is traded, once, for a `console` pass, which stands in for the operator's token in a browser. */
export type Purpose = "link" | "console"

const LIFETIME_MILLIS: Record<Purpose, number> = { link: 10 * 60_000, console: 12 * 3_600_000 }
const NONCE_BYTES = 16

const sign = (secret: string, claim: string): string => createHmac("sha256", secret).update(claim).digest("base64url")

/** Signed with the operator's token, so a pass outlives a restart, works on every node, and ends when that changes. */
export const issuePass = (secret: string, purpose: Purpose, now: number): { token: string; expiresAt: number } => {
  const expiresAt = now + LIFETIME_MILLIS[purpose]
  const claim = `${purpose}.${expiresAt}.${randomBytes(NONCE_BYTES).toString("hex")}`
  return { token: `${claim}.${sign(secret, claim)}`, expiresAt }
}

/** What a pass says, if it is genuine, for this purpose and not yet expired. */
export const readPass = (
  secret: string,
  purpose: Purpose,
  token: string,
  now: number,
): { readonly nonce: string; readonly expiresAt: number } | undefined => {
  const [, claim, kind, expiry, nonce, signature] = /^((\w+)\.(\d{1,15})\.(\w+))\.([\w-]{43})$/u.exec(token) ?? []
  if (kind !== purpose || !claim || !nonce || !signature) return undefined
  const isGenuine = timingSafeEqual(Buffer.from(signature), Buffer.from(sign(secret, claim)))
  return isGenuine && now < Number(expiry) ? { nonce, expiresAt: Number(expiry) } : undefined
}
