import { z } from "zod"
import { anthropic } from "./anthropic.ts"
import type { Dialect, Incoming } from "./Dialect.ts"
import { google } from "./google.ts"
import { openAiResponses } from "./openai-responses.ts"

/** A vendor's API as a cloud serves it: at its own path, with its own header for the key, and the vendor's rules. */
const hosted = (vendor: Dialect, own: Partial<Dialect>, toVendor: (request: Incoming) => Incoming): Dialect => ({
  ...vendor,
  ...own,
  accept: (request) => vendor.accept(toVendor(request)),
  stream: (reply, request) => vendor.stream(reply, toVendor(request)),
})

export const vertexGemini: Dialect = hosted(
  google,
  { path: /^\/models\/[^:]+:streamGenerateContent\?alt=sse$/u },
  (request) => ({ ...request, path: `/v1beta${request.path}` }),
)

const CLAUDE_PATH = /^\/([^:]+):streamRawPredict$/u

export const vertexClaude: Dialect = hosted(
  anthropic,
  { path: CLAUDE_PATH, keyOf: (headers) => headers.authorization?.replace(/^Bearer /u, "") },
  ({ path, headers, body }) => {
    const { anthropic_version: _, ...rest } = z
      .looseObject({ anthropic_version: z.literal("vertex-2023-10-16") })
      .parse(body)
    return {
      path,
      headers: { ...headers, "anthropic-version": "2023-06-01" },
      body: { ...rest, model: CLAUDE_PATH.exec(path)?.[1] },
    }
  },
)

export const azure: Dialect = hosted(
  openAiResponses,
  {
    basePath: "/openai/v1",
    path: /^\/openai\/v1\/responses(?:\?|$)/u,
    model: "prod",
    keyOf: (headers) => headers["api-key"],
  },
  (request) => request,
)
