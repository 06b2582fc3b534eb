import { type HistoryQuery, invalid, parseLimit, quote } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { eventLine } from "../../Format.ts"
import { parseJsonArgument, parseTime, type Shared } from "../../Input.ts"
import { outputClosed, progress, remark, show } from "../../Output.ts"

interface Input extends Shared, Omit<HistoryQuery, "since" | "until" | "where"> {
  readonly since: string | undefined
  readonly until: string | undefined
  readonly where: ReadonlyArray<string>
}

/** A value that is not JSON is text, so that most need no quotes. */
const parseField = (text: string): readonly [path: string, value: unknown] => {
  const [, path, value] = /^([^=]+)=(.*)$/su.exec(text) ?? []
  if (path === undefined)
    throw invalid(`--where takes a field and its value, as in customer.id=42, not ${quote(text)}.`)
  const isJson = /^(?:["[{]|(?:true|false|null|-?(?:0|[1-9]\d*)(?:\.\d+)?)$)/u.test(value!)
  return [path, isJson ? parseJsonArgument(`The value of ${quote(path)}`, value) : value]
}

/** A page may be short, so this reads on until it has printed `limit` events or the log has no more. */
export const run = async ({ dir, json, since, until, where, limit, before, ...filters }: Input): Promise<void> => {
  const fields = new Map(where.map(parseField))
  if (fields.size < where.length) throw invalid("--where names one field twice, and a field has only one value.")
  const query = {
    ...filters,
    since: parseTime("--since", since),
    until: parseTime("--until", until),
    where: Object.fromEntries(fields),
  }
  const [most, report] = [parseLimit(limit), progress()]
  await withDaemon(dir, async (eva) => {
    let [found, next] = [0, before]
    do {
      const page = await eva.inspect.history({ ...query, before: next, limit: most - found })
      for (const event of page.items) await show(json, event, eventLine)
      found += page.items.length
      next = page.next
      if (next !== undefined && page.items.length === 0) report(`Searching before #${next}.`)
    } while (next !== undefined && found < most && !outputClosed.aborted)
    if (next !== undefined) remark(`There may be more: add --before ${next}`)
    else if (found === 0) remark("No event matches.")
  })
}
