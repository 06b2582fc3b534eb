import { createHash, randomBytes } from "node:crypto"

const SECRET_BYTES = 32

/** A secret is too random to be guessed from its hash, so a fast hash will do. */
export const hashSecret = (secret: string): string => createHash("sha256").update(secret).digest("base64url")

export const makeSecret = (prefix: string): { readonly secret: string; readonly hash: string } => {
  const secret = `${prefix}_${randomBytes(SECRET_BYTES).toString("base64url")}`
  return { secret, hash: hashSecret(secret) }
}
