import { type EvaError, invalid } from "../error/EvaError.ts"
import { parseWithin } from "../parse/Options.ts"

export interface PageQuery {
  /** The `next` of the page before. */
  readonly after?: string | undefined
  /** Defaults to 100; at most 1,000. */
  readonly limit?: number | undefined
}

/** One page of a list. Pass `next` as `after` for the following one. */
export interface Paged<Item> {
  readonly items: ReadonlyArray<Item>
  readonly next?: string
}

/** The items of every page that `read` gives. */
export async function* allPages<Item>(read: (after: string | undefined) => Promise<Paged<Item>>): AsyncGenerator<Item> {
  let after: string | undefined
  do {
    const page = await read(after)
    yield* page.items
    after = page.next
  } while (after !== undefined)
}

const DEFAULT_PAGE_ITEMS = 100
const MAX_PAGE_ITEMS = 1000

/** A query's `limit`. */
export const parseLimit = (limit: number = DEFAULT_PAGE_ITEMS): number => parseWithin("limit", limit, 1, MAX_PAGE_ITEMS)

/** The error for an `after` that no page gave. */
export const badCursor = (): EvaError => invalid(`after must be the "next" of an earlier page.`)

/** The page of the first `limit` of `found`, which holds one more if there is another page. */
export const toPage = <Item>(
  found: ReadonlyArray<Item>,
  limit: number,
  cursorOf: (last: Item) => string,
): Paged<Item> =>
  found.length > limit ? { items: found.slice(0, limit), next: cursorOf(found[limit - 1]!) } : { items: found }
