import { EvaError, invalid, isEvaError } from "./EvaError.ts"
import type { Json } from "./Json.ts"
import { quote } from "./Text.ts"

// `JSON.parse` rounds a 64-bit ID without a word. These two parsers are for text that evabus did not write.

/** Every integer of up to 15 digits is safe, so most text needs no more than this test. Spelt out, V8 skips through it. */
const longDigits = new RegExp("\\d".repeat(16), "u")
/** It also finds some digits inside strings. The parser tells them apart. */
const longIntegers = /(?<![\w."+])\d{16,}(?![\d.eE])/gu

/** Whether `source` spells an integer that would be written back as another. 1e21 in full is not one. */
const isRounded = (source: string): boolean => {
  const [value, digits] = [Math.abs(Number(source)), /^-?(\d+)$/u.exec(source)?.[1]]
  if (digits === undefined || Number.isSafeInteger(value)) return false
  const significant = value.toExponential().replaceAll(/\.|e.*/gu, "")
  return significant.padEnd(digits.length, "0") !== digits
}

const parseWith = (text: string, rescue: (digits: string) => Json): Json =>
  // A reviver makes parsing several times slower.
  longDigits.test(text) && text.matchAll(longIntegers).some(([digits]) => isRounded(digits))
    ? JSON.parse(text, (_, value: Json, { source = "" }: { source?: string } = {}) =>
        typeof value === "number" && isRounded(source) ? rescue(source) : value,
      )
    : JSON.parse(text)

/**
 * JSON from one who cannot be told to change it, such as a webhook or a model. An integer that would be rounded
 * becomes a string of its digits. Throws as `JSON.parse` does.
 */
export const parseForeignJson = (text: string): Json => parseWith(text, (digits) => digits)

const refuse = (digits: string): never => {
  const shown = quote(digits)
  throw invalid(
    `The integer ${shown.slice(1, -1)} would be rounded to ${Number(digits)}. Send it as a string: ${shown}.`,
  )
}

/**
 * JSON from a sender who reads our errors. Throws `invalid_argument` for an integer that would be rounded, and for bad
 * syntax, which `notJson` puts in words.
 */
export const parseSentJson = (text: string, notJson: (reason: string) => string): Json => {
  try {
    return parseWith(text, refuse)
  } catch (error) {
    throw isEvaError(error) ? error : invalid(notJson(EvaError.from(error).message))
  }
}
