import { createRuntime, defineActor, defineInstrumentation } from "@evabus/runtime"
import { once } from "node:events"
import { mkdtempDisposable } from "node:fs/promises"
import { createServer } from "node:http"
import type { AddressInfo } from "node:net"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { text } from "node:stream/consumers"
import { afterEach, expect, test, vi } from "vitest"
import type { OtlpOptions } from "../src/OtlpSettings.ts"

afterEach(() => void vi.unstubAllEnvs())

/** What a collector gets from one handled event. `ORIGIN` in a variable or in `otlp.url` stands for the collector. */
const collect = async (variables: Record<string, string>, otlp?: OtlpOptions): Promise<Array<object>> => {
  const requests: Array<object> = []
  await using collector = createServer((request, response) => {
    void text(request).then((body) => {
      requests.push({ path: request.url, type: request.headers["content-type"], key: request.headers["key"], body })
      response.end()
    })
  }).listen(0, "127.0.0.1")
  await once(collector, "listening")
  // It listens on TCP.
  const origin = `http://127.0.0.1:${(collector.address() as AddressInfo).port}`
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(`OTEL_${name}`, value.replace("ORIGIN", origin))
  await using data = await mkdtempDisposable(join(tmpdir(), "evabus-"))
  await using eva = await createRuntime({
    data: data.path,
    logLevel: "none",
    actors: { echo: defineActor({ on: "/in", handle: () => 1 }) },
    instrumentation: otlp && { own: defineInstrumentation({ otlp: { url: otlp.url!.replace("ORIGIN", origin) } }) },
  })
  await eva.invoke({ target: { agent: "echo" } })
  return requests
}

test("the OTEL variables alone send spans, as protobuf", async () => {
  const variables = {
    EXPORTER_OTLP_ENDPOINT: "ORIGIN/otlp/",
    EXPORTER_OTLP_HEADERS: "key=a%20b==, other=1",
    SERVICE_NAME: "shop",
    RESOURCE_ATTRIBUTES: "region=north",
  }
  const body = expect.stringMatching(/^(?=.*shop)(?=.*north)(?=.*process echo)\n/su)
  expect(await collect(variables)).toEqual([
    { path: "/otlp/v1/traces", type: "application/x-protobuf", key: "a b==", body },
  ])
})

test("a collector that is named in code gets JSON, and not the key of the variables' collector", async () => {
  const variables = { EXPORTER_OTLP_ENDPOINT: "https://collector.invalid", EXPORTER_OTLP_HEADERS: "key=theirs" }
  expect(await collect(variables, { url: "ORIGIN/own" })).toMatchObject([
    { path: "/own", type: "application/json", key: undefined },
  ])
})

test.for([{ SDK_DISABLED: "true" }, { TRACES_EXPORTER: "none" }, { EXPORTER_OTLP_PROTOCOL: "grpc" }])(
  "with %o the runtime works and sends no span",
  async (variable: Record<string, string | undefined>) => {
    for (const [name, value] of Object.entries(variable)) vi.stubEnv(`OTEL_${name}`, value)
    expect(await collect({ EXPORTER_OTLP_ENDPOINT: "ORIGIN" })).toEqual([])
  },
)
