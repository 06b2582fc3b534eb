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
