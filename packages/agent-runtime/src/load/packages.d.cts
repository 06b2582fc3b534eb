export const dependencies: Readonly<Record<"ajv" | "ajv/dist/2020" | "@pydantic/genai-prices", () => unknown>>
export const peers: Readonly<
  Record<
    | "@a2a-js/sdk"
    | `@a2a-js/sdk/${"client" | "errors" | "server"}`
    | "@anthropic-ai/sdk"
    | "@google/genai"
    | "@larksuiteoapi/node-sdk"
    | "@slack/socket-mode"
    | "openai"
    | "serialport",
    () => unknown
  >
>
