import { tooLarge } from "@evabus/core"

/** All of a body. One that passes `maxBytes` is refused there, and read no further. */
export const readAtMost = async (
  what: string,
  body: AsyncIterable<Uint8Array> | Iterable<Uint8Array> | null,
  maxBytes: number,
): Promise<Buffer<ArrayBuffer>> => {
  const chunks: Array<Uint8Array> = []
  let bytes = 0
  for await (const chunk of body ?? []) {
    if ((bytes += chunk.length) > maxBytes) throw tooLarge(what, maxBytes)
    chunks.push(chunk)
  }
  return Buffer.concat(chunks)
}
