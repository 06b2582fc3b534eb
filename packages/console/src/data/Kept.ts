import { type RefCallback, useCallback, useSyncExternalStore } from "react"

// What the tab keeps across views and reloads: drafts, scroll positions and the results of actions.

/** How long a scroll position waits for the content that it belongs to. */
const RESTORE_MILLIS = 3000

const values = new Map<string, unknown>()
const listeners = new Set<() => void>()
// Two daemons may be behind one host, at different paths.
const stored = (name: string): string => `evabus ${location.pathname} ${name}`

/** The caller vouches for the type: a name is written only by the code that reads it. */
export const recall = <A>(name: string): A | undefined => {
  if (!values.has(name)) values.set(name, JSON.parse(sessionStorage.getItem(stored(name)) ?? "null") ?? undefined)
  return values.get(name) as A | undefined
}

export const keep = (name: string, value: unknown): void => {
  values.set(name, value)
  sessionStorage.removeItem(stored(name))
  try {
    if (value !== undefined) sessionStorage.setItem(stored(name), JSON.stringify(value))
  } catch {
    // It is past the browser's quota, and so lasts only until a reload.
  }
  for (const notify of listeners) notify()
}

export const forgetAll = (): void => {
  for (const key of Object.keys(sessionStorage)) if (key.startsWith(stored(""))) sessionStorage.removeItem(key)
  values.clear()
}

const subscribe = (notify: () => void): (() => void) => {
  listeners.add(notify)
  return () => listeners.delete(notify)
}

export const useKept = <A>(name: string): A | undefined => useSyncExternalStore(subscribe, () => recall<A>(name))

/** Text that someone is typing. */
export const useDraft = (name: string): [string, (text: string) => void] => [
  useKept<string>(`draft ${name}`) ?? "",
  (text) => keep(`draft ${name}`, text || undefined),
]

/** The `ref` of an element that scrolls back to where it last was under this name. */
export const useKeptScroll = (name: string): RefCallback<HTMLElement> =>
  useCallback(
    (element) => {
      if (!element) return undefined
      const wanted = recall<number>(`scroll ${name}`) ?? 0
      const [over, deadline] = [new AbortController(), performance.now() + RESTORE_MILLIS]
      let isRestoring = true
      const restore = (): void => {
        if (!isRestoring || over.signal.aborted) return
        element.scrollTop = wanted
        isRestoring = Math.abs(element.scrollTop - wanted) > 1 && performance.now() < deadline
        requestAnimationFrame(restore)
      }
      restore()
      const options = { signal: over.signal, passive: true }
      for (const type of ["wheel", "pointerdown", "keydown"])
        element.addEventListener(type, () => (isRestoring = false), options)
      const note = (): void => {
        if (!isRestoring) keep(`scroll ${name}`, element.scrollTop || undefined)
      }
      element.addEventListener("scroll", note, options)
      return () => over.abort()
    },
    [name],
  )
