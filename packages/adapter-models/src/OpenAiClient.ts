import { loadPeer } from "@evabus/agent-runtime"
import type { Target } from "./Providers.ts"
import { fetchFor, SDK_OPTIONS } from "./Transport.ts"

import type OpenAI from "openai"

/**
 * Posts JSON text through OpenAI's SDK. Its `create` methods would serialize the whole history again, and watch each
 * value as they do.
 */
export const openAiPost = (
  target: Target,
  path: string,
): ((body: string | Buffer, signal: AbortSignal) => Promise<Response>) => {
  const fetch = fetchFor(target, { authorization: target.apiKey && `Bearer ${target.apiKey}` })
  const sdk = loadPeer<{ OpenAI: typeof OpenAI }>("openai")
  const client = new sdk.OpenAI({ ...SDK_OPTIONS, baseURL: target.baseUrl, fetch })
  const headers = { "content-type": "application/json" }
  return (body, signal) => client.post(path, { body, headers, signal }).asResponse()
}
