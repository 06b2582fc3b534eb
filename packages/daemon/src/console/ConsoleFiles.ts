import { EvaError, notFound, quote } from "@evabus/core"
import * as Effect from "effect/Effect"
import { type HttpServerResponse, uint8Array } from "effect/http/HttpServerResponse"
import { readBuilt } from "./ConsoleBuild.ts"

const contentTypes = new Map([
  ["index.html", "text/html; charset=utf-8"],
  ["main.js", "text/javascript; charset=utf-8"],
  ["base.css", "text/css; charset=utf-8"],
  ["views.css", "text/css; charset=utf-8"],
  ["icon.svg", "image/svg+xml"],
  ["inter-latin-wght-normal.woff2", "font/woff2"],
  ["jetbrains-mono-latin-wght-normal.woff2", "font/woff2"],
])

const headers = {
  "content-security-policy": [
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "font-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
  ].join("; "),
  "cross-origin-opener-policy": "same-origin",
  "referrer-policy": "same-origin",
}

export const serveFile = (name: string): Effect.Effect<HttpServerResponse, EvaError> => {
  const contentType = contentTypes.get(name)
  if (!contentType) return notFound(`The console has no file ${quote(name)}.`)
  return Effect.tryPromise({
    try: async () => uint8Array(await readBuilt(name), { contentType, headers }),
    catch: () =>
      new EvaError({ kind: "unsupported", message: `The console is not built. Run "npm run build" in evabus.` }),
  })
}
