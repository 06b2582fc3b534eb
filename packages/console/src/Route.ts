import { useMemo, useSyncExternalStore } from "react"

export type Query = Readonly<Record<string, string | undefined>>

/** A view's address is the URL's fragment, such as `#/trace?id=order-7`, so any path prefix serves it. */
export const href = (view: string, query: Query = {}): string => {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : []))
  const search = new URLSearchParams(given).toString().replaceAll("%2F", "/").replaceAll("%3A", ":")
  return `#/${view}${search && `?${search}`}`
}

export const go = (view: string, query?: Query): void => location.assign(href(view, query))

const subscribe = (notify: () => void): (() => void) => {
  addEventListener("hashchange", notify)
  return () => removeEventListener("hashchange", notify)
}

export const useRoute = (): { readonly view: string; readonly query: Query } => {
  const hash = useSyncExternalStore(subscribe, () => location.hash)
  return useMemo(() => {
    const [, view = "", search] = /^#\/([^?]*)(.*)$/su.exec(hash) ?? []
    const given = [...new URLSearchParams(search)].filter(([, value]) => value !== "")
    return { view: view || "overview", query: Object.fromEntries(given) }
  }, [hash])
}

/** `crypto.randomUUID` is missing where a page comes over plain HTTP from another machine. */
export const randomId = (): string =>
  Array.from(crypto.getRandomValues(new Uint32Array(4)), (word) => word.toString(36)).join("")

const visit = (): string => {
  if (typeof history.state !== "string") history.replaceState(randomId(), "")
  return String(history.state)
}

/** Names the present entry of the browser's history. Back and Forward come to the same name, and a link to a new one. */
export const useVisit = (): string => useSyncExternalStore(subscribe, visit)

/** It names the event by `seq`, since two senders may have chosen the same ID. */
export const traceOf = (seq: number): string => href("trace", { id: `#${seq}` })
