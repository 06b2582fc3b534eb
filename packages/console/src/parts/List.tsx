import type { Client } from "@evabus/client"
import type { Paged } from "@evabus/core"
import type { QueryKey } from "@tanstack/react-query"
import { ChevronRight } from "lucide-react"
import { type ReactNode, useEffect, useState } from "react"
import { useRead } from "../data/Read.ts"
import { number } from "../Format.ts"
import { href, useRoute } from "../Route.ts"
import { Loaded } from "./Parts.tsx"

/** A search reads a bounded stretch with each call. One page of a list follows up this many calls that find nothing. */
const MAX_EMPTY_PAGES = 20
const MAX_GONE = 50

interface Props<Item> {
  /** What is listed, and all that `read` depends on. */
  readonly name: QueryKey
  readonly read: (eva: Client, after: string | undefined) => Promise<Paged<Item>>
  readonly empty: ReactNode
  /**
   * For items that have buttons. Each then keeps its place after it has left the list, until someone clears it, and new
   * ones go to the end. So nothing slides under the pointer, and the result of an action stays in sight.
   */
  readonly steadyBy?: (item: Item) => string
  /** The field of the address that holds the page. */
  readonly cursor?: string
  readonly children: (items: ReadonlyArray<Item>, gone: ReadonlySet<Item>) => ReactNode
}

const Page = <Item,>({ page, ...props }: Props<Item> & { page: Paged<Item> }): ReactNode => {
  const { steadyBy, cursor = "after", empty, children } = props
  const { view, query } = useRoute()
  const [shown, show] = useState({ page, items: page.items })
  const present = new Set(page.items)
  if (shown.page !== page) {
    const latest = steadyBy && [...new Map([...shown.items, ...page.items].map((it) => [steadyBy(it), it])).values()]
    const surplus = new Set(latest?.filter((item) => !present.has(item)).slice(0, -MAX_GONE))
    show({ page, items: latest?.filter((item) => !surplus.has(item)) ?? page.items })
  }
  const gone = new Set(shown.items.filter((item) => !present.has(item)))
  const [first, isLater] = [href(view, { ...query, [cursor]: undefined }), query[cursor] !== undefined]
  const isEmpty = shown.items.length === 0
  // An emptied last page says nothing about the pages before it.
  const isPastEnd = isEmpty && isLater && page.next === undefined
  useEffect(() => {
    if (isPastEnd) location.replace(first)
  }, [isPastEnd, first])

  return (
    <>
      {!isEmpty && children(shown.items, gone)}
      {isEmpty && page.next !== undefined && <p className="loading">Nothing so far. The next page looks further.</p>}
      {isEmpty && page.next === undefined && !isLater && empty}
      {(isLater || page.next !== undefined || gone.size > 0) && (
        <nav className="pager" aria-label="Pages">
          {gone.size > 0 && (
            <button onClick={() => show({ page, items: page.items })}>Clear {number(gone.size)} settled</button>
          )}
          {isLater && (
            <a className="button" href={first}>
              First page
            </a>
          )}
          {page.next !== undefined && (
            <a className="button" href={href(view, { ...query, [cursor]: page.next })}>
              Next page <ChevronRight />
            </a>
          )}
        </nav>
      )}
    </>
  )
}

/** Every list that comes in pages: it stays fresh, and keeps its page in the address. */
export const List = <Item,>(props: Props<Item>): ReactNode => {
  const after = useRoute().query[props.cursor ?? "after"]
  const key = [...props.name, after]
  const read = useRead(key, async (eva) => {
    let page = await props.read(eva, after)
    for (let left = MAX_EMPTY_PAGES; left > 0 && page.items.length === 0 && page.next !== undefined; left--)
      page = await props.read(eva, page.next)
    return page
  })
  // What the cache has from an earlier visit is shown at once, but gets no place to keep.
  const [openedAt] = useState(Date.now)
  const identity = JSON.stringify([key, props.steadyBy && read.answeredAt < openedAt])
  return <Loaded read={read}>{(page) => <Page key={identity} {...props} page={page} />}</Loaded>
}
