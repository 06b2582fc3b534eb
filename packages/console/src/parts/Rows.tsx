import { type KeyboardEvent, type ReactNode, useCallback, useEffect, useId, useState } from "react"
import { useKeptScroll } from "../data/Kept.ts"

const ROW_PIXELS = 34
const SPARE_ROWS = 10
export const STEPS: ReadonlyMap<string, number> = new Map([
  ["ArrowDown", 1],
  ["j", 1],
  ["ArrowUp", -1],
  ["k", -1],
])

interface Props<Item> {
  readonly label: string
  readonly items: ReadonlyArray<Item>
  readonly idOf: (item: Item) => string
  readonly selected: string | undefined
  /** The name under which its scroll position is kept. */
  readonly place: string
  readonly onSelect: (item: Item) => void
  readonly onOpen?: (item: Item) => void
  /** Told whether the last row is near. */
  readonly onSight?: (nearEnd: boolean) => void
  readonly children: (item: Item) => ReactNode
}

/** A list of any length, of which only the rows in sight are in the page. The arrow keys move through it. */
export const Rows = <Item,>(props: Props<Item>): ReactNode => {
  const { label, items, idOf, selected, place, onSelect, onOpen, onSight, children } = props
  const id = useId()
  const keepScroll = useKeptScroll(place)
  const [first, setFirst] = useState(0)
  const [fitting, setFitting] = useState(0)
  const nearEnd = first + 2 * fitting >= items.length

  const content = useCallback((element: HTMLDivElement) => {
    const observer = new ResizeObserver(([entry]) => setFitting(Math.ceil(entry!.contentRect.height / ROW_PIXELS)))
    observer.observe(element.parentElement!)
    return () => observer.disconnect()
  }, [])
  useEffect(() => onSight?.(nearEnd), [onSight, nearEnd])

  const onKeyDown = (event: KeyboardEvent<HTMLDivElement>): void => {
    const index = items.findIndex((item) => idOf(item) === selected)
    if (event.key === "Enter" && items[index]) onOpen?.(items[index])
    const step = STEPS.get(event.key)
    if (step === undefined) return
    event.preventDefault()
    const next = index < 0 ? first : index + step
    if (!items[next]) return
    onSelect(items[next])
    const list = event.currentTarget
    list.scrollTop = Math.min(next * ROW_PIXELS, Math.max(list.scrollTop, (next + 1) * ROW_PIXELS - list.clientHeight))
  }

  const start = Math.max(0, first - SPARE_ROWS)
  return (
    <div
      ref={keepScroll}
      className="rows"
      role="listbox"
      aria-label={label}
      aria-activedescendant={selected === undefined ? undefined : id + selected}
      tabIndex={0}
      onKeyDown={onKeyDown}
      onScroll={({ currentTarget }) => setFirst(Math.floor(currentTarget.scrollTop / ROW_PIXELS))}
    >
      <div ref={content} style={{ height: items.length * ROW_PIXELS, paddingTop: start * ROW_PIXELS }}>
        {items.slice(start, first + fitting + SPARE_ROWS).map((item) => (
          <div
            key={idOf(item)}
            id={id + idOf(item)}
            role="option"
            aria-selected={idOf(item) === selected}
            style={{ height: ROW_PIXELS }}
            onClick={({ target }) => target instanceof Element && !target.closest("a") && onSelect(item)}
            onDoubleClick={() => onOpen?.(item)}
          >
            {children(item)}
          </div>
        ))}
      </div>
    </div>
  )
}
