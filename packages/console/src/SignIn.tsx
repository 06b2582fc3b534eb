import { type Client, createClient } from "@evabus/client"
import { EvaError } from "@evabus/core"
import { QueryCache, QueryClient, QueryClientProvider } from "@tanstack/react-query"
import { createContext, type ReactNode, use, useEffect, useMemo, useState } from "react"
import { href, useRoute } from "./Route.ts"

/** Short, because every view asks again by itself. */
const RETRY_MILLIS = 2000
/** A request that is not answered in this time gives its connection back to the browser, which has only six. */
const ANSWER_MILLIS = 15_000

const url = new URL("..", location.href).href
// Not a cookie: those go to every port of a host, and so to every other server on localhost.
const STORED = `evabus.pass ${url}`
/** The address at which someone was asked to sign in. Their link usually opens in another tab. */
const WANTED = `evabus.wanted ${url}`

const Signed = createContext<{ eva: Client; signOut: (why?: string) => void } | undefined>(undefined)

export const useEva = (): Client => use(Signed)!.eva
export const useSignOut = (): ((why?: string) => void) => use(Signed)!.signOut

const impatientFetch = (request: Request): Promise<Response> => {
  const late = new AbortController()
  const timer = setTimeout(() => late.abort(new Error(`no answer in ${ANSWER_MILLIS / 1000} s`)), ANSWER_MILLIS)
  return fetch(request, { signal: AbortSignal.any([request.signal, late.signal]) }).finally(() => clearTimeout(timer))
}

/** Shows `children` to the holder of a pass, trades a link for one, and tells anyone else how to get a link. */
export const SignIn = ({ children }: { children: ReactNode }): ReactNode => {
  const { view, query } = useRoute()
  const code = view === "sign-in" ? query["code"] : undefined
  const [token, setToken] = useState(() => localStorage.getItem(STORED))
  const [problem, setProblem] = useState<string>()

  useEffect(() => {
    if (code === undefined) return
    const wanted = localStorage.getItem(WANTED) ?? href("overview")
    localStorage.removeItem(WANTED)
    createClient({ url, token: "none" })
      .console.signIn(code)
      .then((pass) => localStorage.setItem(STORED, pass.token))
      .catch((error: unknown) => setProblem(EvaError.from(error).message))
      .finally(() => {
        setToken(localStorage.getItem(STORED))
        location.replace(wanted)
      })
  }, [code])

  useEffect(() => {
    if (!token && view !== "sign-in") localStorage.setItem(WANTED, href(view, query))
  }, [token, view, query])

  // Another tab has signed in or out.
  useEffect(() => {
    const read = (): void => setToken(localStorage.getItem(STORED))
    addEventListener("storage", read)
    return () => removeEventListener("storage", read)
  }, [])

  const signed = useMemo(() => {
    if (!token) return undefined
    const signOut = (why?: string): void => {
      if (localStorage.getItem(STORED) === token) localStorage.removeItem(STORED)
      setProblem(why)
      setToken(localStorage.getItem(STORED))
    }
    const onError = (error: Error): void => {
      if (EvaError.from(error).kind === "unauthenticated") signOut("Your sign-in has ended.")
    }
    const queries = new QueryClient({
      queryCache: new QueryCache({ onError }),
      // A daemon on this machine answers while the browser is offline.
      defaultOptions: { queries: { retry: false, networkMode: "always", structuralSharing: false } },
    })
    return { eva: createClient({ url, token, retryFor: RETRY_MILLIS, fetch: impatientFetch }), signOut, queries }
  }, [token])

  if (code !== undefined) return null
  if (signed)
    return (
      <Signed key={token} value={signed}>
        <QueryClientProvider client={signed.queries}>{children}</QueryClientProvider>
      </Signed>
    )
  return (
    <main className="sign-in">
      <div className="card">
        <img src="icon.svg" alt="" width={44} height={44} />
        <h1>Sign in to evabus</h1>
        {problem && (
          <p className="notice bad" role="alert">
            {problem}
          </p>
        )}
        <p>Run this in your project's folder, and open the link that it prints.</p>
        <pre className="command">npx eva console</pre>
        <p className="faint">A link works once, and expires in ten minutes.</p>
      </div>
    </main>
  )
}
