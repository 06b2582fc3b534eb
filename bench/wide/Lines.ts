import { createInterface } from "node:readline"
import type { Readable } from "node:stream"
import type { PublishInput } from "evabus/core"

const GROUP_EVENTS = 256
const GROUP_CHARACTERS = 1_000_000

/** Events as JSON, in groups that are each worth one write. */
export function* jsonGroups(count: number, eventOf: (n: number) => PublishInput): Generator<Array<string>> {
  for (let n = 0; n < count;) {
    const group: Array<string> = []
    for (let characters = 0; n < count && group.length < GROUP_EVENTS && characters < GROUP_CHARACTERS; n++) {
      const json = JSON.stringify(eventOf(n))
      group.push(json)
      characters += json.length
    }
    yield group
  }
}

/** The values of an NDJSON stream, which is closed when the reader leaves. Their type is taken on trust. */
export async function* jsonLines<A>(input: Readable): AsyncGenerator<A> {
  try {
    for await (const line of createInterface({ input })) if (line !== "") yield JSON.parse(line)
  } finally {
    input.destroy()
  }
}
