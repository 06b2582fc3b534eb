import { createAmazonBedrock } from "@ai-sdk/amazon-bedrock"
import { createAzure } from "@ai-sdk/azure"
import { createGoogleVertex } from "@ai-sdk/google-vertex"
import { createGoogleVertexAnthropic } from "@ai-sdk/google-vertex/anthropic"
import { aiSdkModel } from "@evabus/adapter-models/ai-sdk"
import type { Model } from "@evabus/session"
import { onTestFinished } from "vitest"
import { bedrock } from "./servers/bedrock.ts"
import { azure, vertexClaude, vertexGemini } from "./servers/clouds.ts"
import type { Dialect } from "./servers/Dialect.ts"
import { type ModelServer, startModelServer } from "./servers/index.ts"

const KEY = "KEY0123456789"

/** Every provider gets fixed credentials, so that none goes looking for the machine's. */
const clouds = {
  bedrock: [
    bedrock,
    (baseURL, name) =>
      aiSdkModel(
        createAmazonBedrock({ baseURL, region: "us-east-1", apiKey: "", accessKeyId: KEY, secretAccessKey: "secret" })(
          name,
        ),
      ),
  ],
  "vertex gemini": [vertexGemini, (baseURL, name) => aiSdkModel(createGoogleVertex({ baseURL, apiKey: KEY })(name))],
  "vertex claude": [
    vertexClaude,
    (baseURL, name) =>
      aiSdkModel(
        createGoogleVertexAnthropic({ baseURL, project: "p", location: "global", generateAuthToken: async () => KEY })(
          name,
        ),
      ),
  ],
  azure: [azure, (baseURL, name) => aiSdkModel(createAzure({ baseURL, apiKey: KEY })(name), { baseModel: "gpt-5.5" })],
} satisfies Record<string, [Dialect, (baseURL: string, name: string) => Model]>

export const CLOUDS = ["bedrock", "vertex gemini", "vertex claude", "azure"] as const

/** A cloud's server that lasts for one test, and a model on it through the AI SDK's own provider. */
export const setUpCloud = async (
  cloud: (typeof CLOUDS)[number],
  name?: string,
): Promise<{ server: ModelServer; model: Model; sent: () => unknown }> => {
  const [dialect, connect] = clouds[cloud]
  const server = await startModelServer("openai-chat", { dialect, apiKey: KEY })
  onTestFinished(() => server.close())
  return {
    server,
    model: connect(server.provider.baseUrl, name ?? server.model),
    sent: () => server.requests.at(-1)?.body,
  }
}
