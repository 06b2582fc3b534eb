import { once } from "node:events"
import { inert } from "@evabus/core"

const PROGRESS_MILLIS = 1000

/** `text` as {@link inert} has it, but with its lines and tabs kept. */
export const inertProse = (text: string): string => text.replace(/[^\n\t]+/gu, (run) => inert(run.replace(/\r$/u, "")))

const block = (lines: ReadonlyArray<string>): string => lines.map((line) => `${inert(line)}\n`).join("")

const closing = new AbortController()
process.stdout.on("error", (error) => closing.abort(error))
// There is nowhere left to report this.
process.stderr.on("error", () => {})

/** Aborts when standard output takes no more, as after `| head`. Its reason is the error. */
export const outputClosed: AbortSignal = closing.signal

/** Writes a result to standard output, and waits while the reader is behind. */
export const print = (lines: string | ReadonlyArray<string>): Promise<void> =>
  write(block(typeof lines === "string" ? [lines] : lines))

/** {@link print} for a piece of a line, or with its newline, the last piece. */
export const printPiece = (text: string): Promise<void> => write(inertProse(text))

/** {@link print} for bytes, as they are. */
export const write = async (output: string | Uint8Array): Promise<void> => {
  if (outputClosed.aborted) return
  // Lines printed in one tick share one system call.
  if (process.stdout.writableCorked === 0) {
    process.stdout.cork()
    process.nextTick(() => process.stdout.uncork())
  }
  const hasRoom = process.stdout.write(output)
  if (!hasRoom) await once(process.stdout, "drain").catch(() => {})
}

/** Writes a remark, which is no part of the result, to standard error. */
export const remark = (...lines: ReadonlyArray<string>): void => void process.stderr.write(block(lines))

/** A `remark` for long work, which passes over what comes within a second of its start or of the last one shown. */
export const progress = (): ((line: string) => void) => {
  let shownAt = performance.now()
  return (line) => {
    if (performance.now() - shownAt < PROGRESS_MILLIS) return
    shownAt = performance.now()
    remark(line)
  }
}

/** Prints `value` as one line of JSON, or as `describe` puts it for a person. */
export const show = <A>(json: boolean, value: A, describe: (value: A) => string | Array<string>): Promise<void> =>
  print(json ? JSON.stringify(value) : describe(value))

/** Resolves when all that was written has left the process. */
export const flush = async (): Promise<void> => {
  await Promise.all([process.stdout, process.stderr].map((stream) => new Promise((done) => stream.write("", done))))
}
