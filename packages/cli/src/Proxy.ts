import { invalid } from "@evabus/core"
import { dotEnv } from "./Folder.ts"

/** A proxy cannot reach this machine's own servers, and must not see the operator's token. */
const LOOPBACK = "localhost,127.0.0.1,[::1],0.0.0.0,[::]"

/** Sends this process's `fetch` through the proxy that the environment, or else the project's `.env`, names. */
export const useProxy = async (dir: string): Promise<void> => {
  const sources = [process.env, dotEnv(dir)]
  const read = (name: string): string =>
    sources.map((source) => source[name.toLowerCase()] ?? source[name]).find((value) => value !== undefined) ?? ""
  const proxyIn = (name: string): string => {
    const value = read(name).trim()
    // As curl does, this takes a bare host and port.
    const url = value === "" || value.includes("://") ? value : `http://${value}`
    // A SOCKS proxy always gets the host's name, which is what the "h" asks for.
    if (url === "" || /^(?:https?|socks(?:5h?)?):$/u.test(URL.parse(url)?.protocol ?? ""))
      return url.replace(/^socks5h/iu, "socks5")
    // The value may hold a password.
    throw invalid(`${name} must be a URL such as http://proxy.example.com:3128.`)
  }
  const [httpProxy, httpsProxy] = [proxyIn("HTTP_PROXY"), proxyIn("HTTPS_PROXY")]
  if (!httpProxy && !httpsProxy) return
  const { EnvHttpProxyAgent, setGlobalDispatcher } = await import("undici")
  setGlobalDispatcher(new EnvHttpProxyAgent({ httpProxy, httpsProxy, noProxy: `${read("NO_PROXY")},${LOOPBACK}` }))
}
