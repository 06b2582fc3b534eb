import { isToken } from "@evabus/api"
import { EvaError, invalid, isEvaError } from "@evabus/core"
import * as Effect from "effect/Effect"
import { randomBytes } from "node:crypto"
import * as Fs from "node:fs"
import { join } from "node:path"

const TOKEN_BYTES = 32
const OWNER_ONLY = 0o600

const checked = (what: string, token: string): string => {
  if (isToken(token)) return token
  throw invalid(`${what} must be printable ASCII with no spaces, because it travels in an HTTP header.`)
}

const readOrMake = (dataDir: string, file: string): string => {
  const stored = Fs.existsSync(file) ? Fs.readFileSync(file, "utf8").trim() : ""
  if (stored !== "") {
    if ((Fs.statSync(file).mode & 0o077) !== 0) Fs.chmodSync(file, OWNER_ONLY)
    return checked(`The token in ${file}`, stored)
  }
  const token = `eva_${randomBytes(TOKEN_BYTES).toString("base64url")}`
  // Renamed into place, so that neither a crash nor a reader ever meets half a token.
  const draft = `${file}.${process.pid}`
  Fs.mkdirSync(dataDir, { recursive: true, mode: 0o700 })
  Fs.writeFileSync(draft, `${token}\n`, { mode: OWNER_ONLY, flush: true })
  Fs.renameSync(draft, file)
  return token
}

/** The operator's bearer token: `configured` unless that is empty, or else `<dataDir>/token`, made on first use. */
export const operatorToken = (dataDir: string, configured?: string): Effect.Effect<string, EvaError> => {
  const file = join(dataDir, "token")
  return Effect.try({
    try: () => (configured ? checked("The operator's token", configured) : readOrMake(dataDir, file)),
    catch: (cause) =>
      isEvaError(cause)
        ? cause
        : new EvaError({ kind: "internal", message: `Cannot use ${file}: ${EvaError.from(cause).message}`, cause }),
  })
}
