export interface WebRequest {
  readonly url: string
  readonly method?: string | undefined
  readonly headers?: Readonly<Record<string, string>> | undefined
  readonly body?: string | Uint8Array | undefined
  /** Defaults to true. */
  readonly followRedirects?: boolean | undefined
}

export interface WebResponse {
  /** Where the redirects ended. */
  readonly url: string
  readonly status: number
  readonly statusText: string
  /** By lower-case name. */
  readonly headers: Record<string, string>
  readonly body: Uint8Array
}

export interface Hop extends Pick<WebRequest, "method" | "headers" | "body"> {
  readonly url: URL
  readonly signal: AbortSignal
}

/** Resolving and connecting are separate steps, so that an address can be checked before the connection is made. */
export interface Wire {
  resolve(host: string): Promise<ReadonlyArray<string>>
  /** Connects to one of `addresses` and to nothing else. It follows no redirect. */
  dial(addresses: ReadonlyArray<string>, hop: Hop): Promise<Omit<WebResponse, "url">>
}
