import { useMemo, useSyncExternalStore } from "react"

type Query = Readonly<Record<string, string | number | undefined>>

/** A view's address is the URL's fragment, such as `#/trace?id=order-7`, so any path prefix serves it. */
export const href = (view: string, query: Query = {}): string => {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, `${value}`]] : []))
  const search = new URLSearchParams(given).toString().replaceAll("%2F", "/")
  return `#/${view}${search && `?${search}`}`
}

export const go = (view: string, query?: Query): void => location.assign(href(view, query))

const subscribe = (notify: () => void): (() => void) => {
  addEventListener("hashchange", notify)
  return () => removeEventListener("hashchange", notify)
}

export const useRoute = (): { readonly view: string; readonly query: Readonly<Record<string, string | undefined>> } => {
  const hash = useSyncExternalStore(subscribe, () => location.hash)
  return useMemo(() => {
    const [, view = "", search] = /^#\/([^?]*)(.*)$/su.exec(hash) ?? []
    return { view: view || "overview", query: Object.fromEntries(new URLSearchParams(search)) }
  }, [hash])
}

/** The query of an event's trace. It names the event by `seq`, since two senders may have chosen the same ID. */
export const traceOf = (seq: number): { id: string } => ({ id: `#${seq}` })
