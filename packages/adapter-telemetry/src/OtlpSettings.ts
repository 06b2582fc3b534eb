// The variables are those of https://opentelemetry.io/docs/specs/otel/protocol/exporter/
import { oneOf } from "@evabus/agent-runtime"
import { asGiven, ifGiven, invalid, parseFields } from "@evabus/core"
import { unescape } from "node:querystring"

/**
 * What is left out comes from `OTEL_EXPORTER_OTLP_ENDPOINT`, its `_HEADERS`, `_PROTOCOL` and `_TRACES_` forms, `OTEL_SERVICE_NAME`
 * and `OTEL_RESOURCE_ATTRIBUTES`. The variables' headers and protocol never apply to another collector. `OTEL_SDK_DISABLED=true`
 * or `OTEL_TRACES_EXPORTER=none` turns sending off.
 */
export interface OtlpOptions {
  /** The whole URL for traces, such as `http://127.0.0.1:4318/v1/traces`. */
  readonly url?: string | undefined
  readonly headers?: Readonly<Record<string, string>> | undefined
  /** Defaults to `evabus`. */
  readonly serviceName?: string | undefined
  /** Defaults to JSON with a `url`, and to protobuf without. */
  readonly protocol?: "http/protobuf" | "http/json" | undefined
}

const isHttp = (url: string): boolean => /^https?:$/u.test(URL.parse(url)?.protocol ?? "")

export const checkOtlp = (otlp: OtlpOptions): void => {
  const { url } = parseFields("otlp", otlp, {
    url: asGiven<string | undefined>,
    headers: asGiven,
    serviceName: asGiven,
    protocol: ifGiven((protocol) => oneOf("otlp.protocol", protocol, ["http/protobuf", "http/json"])),
  })
  if (url !== undefined && !isHttp(url)) throw invalid("otlp.url must be an http or https URL.")
}

const variable = (name: string): string | undefined => process.env[`OTEL_${name}`]?.trim() || undefined

const exporterVariable = (name: string): string | undefined =>
  variable(`EXPORTER_OTLP_TRACES_${name}`) ?? variable(`EXPORTER_OTLP_${name}`)

/** Reads `name=value,name=value`. */
const pairs = (text = ""): Record<string, string> =>
  Object.fromEntries(
    Array.from(text.matchAll(/([^=,]+)=([^,]*)/gu), ([, name, value]) => [name!.trim(), unescape(value!.trim())]),
  )

const endpoint = (): string | undefined =>
  variable("EXPORTER_OTLP_TRACES_ENDPOINT") ?? variable("EXPORTER_OTLP_ENDPOINT")?.replace(/\/*$/u, "/v1/traces")

/** Whether the variables alone ask for spans to be sent. */
export const wantsOtlp = (): boolean =>
  variable("TRACES_EXPORTER")?.split(",").includes("otlp") ?? endpoint() !== undefined

export interface OtlpSettings {
  readonly url: string
  readonly headers: Readonly<Record<string, string>>
  readonly protocol: string
  readonly serviceName: string
  readonly attributes: Readonly<Record<string, string>>
}

/** Undefined if the variables turn sending off. */
export const otlpSettings = (options: OtlpOptions): OtlpSettings | undefined => {
  if (variable("SDK_DISABLED")?.toLowerCase() === "true" || variable("TRACES_EXPORTER") === "none") return undefined
  const url = options.url ?? endpoint() ?? "http://localhost:4318/v1/traces"
  // The variables' key and protocol are for the variables' collector.
  const isTheirs = URL.parse(url)?.origin === URL.parse(endpoint() ?? url)?.origin
  const inherited = (name: string): string | undefined => (isTheirs ? exporterVariable(name) : undefined)
  const { "service.name": named, ...attributes } = pairs(variable("RESOURCE_ATTRIBUTES"))
  return {
    url,
    headers: { ...pairs(inherited("HEADERS")), ...options.headers },
    protocol: options.protocol ?? inherited("PROTOCOL") ?? (options.url ? "http/json" : "http/protobuf"),
    serviceName: options.serviceName ?? variable("SERVICE_NAME") ?? named ?? "evabus",
    attributes,
  }
}

/** Why nothing can be sent with these settings. Variables are often set for a whole machine, so this stops no start. */
export const obstacleIn = ({ url, protocol }: OtlpSettings): string | undefined => {
  if (!isHttp(url)) return "OTEL_EXPORTER_OTLP_ENDPOINT must be an http or https URL."
  if (protocol === "http/json" || protocol === "http/protobuf") return undefined
  return "OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or http/json. Collectors take those on port 4318."
}
