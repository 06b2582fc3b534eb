/** A value of a GGUF file's metadata. */
export type Value =
  | { readonly uint32: number }
  | { readonly float32: number }
  | { readonly strings: ReadonlyArray<string> }
  | { readonly int32s: ReadonlyArray<number> }
  | string
  | boolean

export interface Tensor {
  /** The dimension that changes fastest comes first. */
  readonly shape: ReadonlyArray<number>
  readonly values: Float32Array
}

const VERSION = 3
const ALIGNMENT_BYTES = 32
const TYPE = { uint32: 4, int32: 5, float32: 6, boolean: 7, string: 8, array: 9 }
const FLOAT32_TENSOR = 0

const bytesOf = ({ buffer }: ArrayBufferView): Buffer => Buffer.from(buffer)
const uint32 = (value: number): Buffer => bytesOf(Uint32Array.of(value))
const uint64 = (value: number): Buffer => bytesOf(BigUint64Array.of(BigInt(value)))
const string = (text: string): Buffer => Buffer.concat([uint64(Buffer.byteLength(text)), Buffer.from(text)])
const padded = (bytes: Buffer): Buffer =>
  Buffer.concat([bytes], Math.ceil(bytes.length / ALIGNMENT_BYTES) * ALIGNMENT_BYTES)

const encodeValue = (value: Value): Array<Buffer> => {
  if (typeof value === "string") return [uint32(TYPE.string), string(value)]
  if (typeof value === "boolean") return [uint32(TYPE.boolean), Buffer.of(Number(value))]
  if ("uint32" in value) return [uint32(TYPE.uint32), uint32(value.uint32)]
  if ("float32" in value) return [uint32(TYPE.float32), bytesOf(Float32Array.of(value.float32))]
  const [type, items] =
    "strings" in value ? [TYPE.string, value.strings.map(string)] : [TYPE.int32, value.int32s.map(uint32)]
  return [uint32(TYPE.array), uint32(type), uint64(items.length), ...items]
}

/** A file in llama.cpp's format, for a little-endian machine. */
export const encodeGguf = (metadata: Record<string, Value>, tensors: Record<string, Tensor>): Buffer => {
  const [entries, named] = [Object.entries(metadata), Object.entries(tensors)]
  const header = [Buffer.from("GGUF"), uint32(VERSION), uint64(named.length), uint64(entries.length)]
  for (const [key, value] of entries) header.push(string(key), ...encodeValue(value))
  const data: Array<Buffer> = []
  for (const [name, { shape, values }] of named) {
    const offset = data.reduce((sum, { length }) => sum + length, 0)
    header.push(string(name), uint32(shape.length), ...shape.map(uint64), uint32(FLOAT32_TENSOR), uint64(offset))
    data.push(padded(bytesOf(values)))
  }
  return Buffer.concat([padded(Buffer.concat(header)), ...data])
}
