// The protobuf message of Feishu's long connection. Fields 1 to 4 are numbers, 5 is a header, and 8 is the payload.

const varint = (value: number): Array<number> => (value < 128 ? [value] : [(value % 128) + 128, ...varint(value >> 7)])

const field = (number: number, content: string | Buffer): Buffer =>
  Buffer.concat([Buffer.from([number * 8 + 2, ...varint(Buffer.byteLength(content))]), Buffer.from(content)])

export const encodeFrame = (headers: Record<string, string>, payload: string): Uint8Array =>
  Buffer.concat([
    // Two IDs, the service, and the method "data".
    Buffer.from([8, 0, 16, 0, 24, 2, 32, 1]),
    ...Object.entries(headers).map(([key, value]) => field(5, Buffer.concat([field(1, key), field(2, value)]))),
    field(8, payload),
  ])

/** The contents of each field that has this number. */
const fieldsIn = (bytes: Buffer, number: number): Array<Buffer> => {
  const found: Array<Buffer> = []
  let at = 0
  const next = (): number => (bytes[at]! < 128 ? bytes[at++]! : bytes[at++]! - 128 + 128 * next())
  while (at < bytes.length) {
    const [tag, value] = [next(), next()]
    if (tag === number * 8 + 2) found.push(bytes.subarray(at, at + value))
    if (tag % 8 === 2) at += value
  }
  return found
}

export const decodeFrame = (bytes: Buffer): { headers: Record<string, string>; payload: string } => ({
  headers: Object.fromEntries(fieldsIn(bytes, 5).map((header) => [1, 2].map((each) => fieldsIn(header, each).join()))),
  payload: fieldsIn(bytes, 8).join(),
})
