import { EvaError, invalid, isEvaError } from "../error/EvaError.ts"
import type { Json } from "./Json.ts"
import { endOfString, expectParsable } from "./JsonSize.ts"
import { quote } from "./Text.ts"

export { expectParsable, makeLineCheck, maxParsedBytes, measureJson, tooManyValues } from "./JsonSize.ts"

// `JSON.parse` rounds a 64-bit ID without a word. These two parsers are for text that evabus did not write.

/** Every integer of up to 15 digits is safe, so most text needs no more than this test. Spelt out, V8 skips through it. */
const longDigits = new RegExp("\\d".repeat(16), "u")
/** It also finds some digits inside strings. `rescued` tells them apart. */
const longIntegers = /(?<![\w."+-])-?\d{16,}(?![\d.eE])/gu

/** Whether `source` spells an integer that would be written back as another. 1e21 in full is not one. */
const isRounded = (source: string): boolean => {
  const [value, digits] = [Math.abs(Number(source)), /^-?(\d+)$/u.exec(source)?.[1]]
  if (digits === undefined || Number.isSafeInteger(value)) return false
  const significant = value.toExponential().replaceAll(/\.|e.*/gu, "")
  return significant.padEnd(digits.length, "0") !== digits
}

/** `text` with what `rescue` makes of each integer that would be rounded. A reviver would take many times the memory. */
const rescued = (text: string, rescue: (digits: string) => string): string => {
  let quoteAt = text.indexOf('"')
  let stringEnd = -1
  return text.replace(longIntegers, (digits, at: number) => {
    while (quoteAt !== -1 && quoteAt < at) quoteAt = text.indexOf('"', (stringEnd = endOfString(text, quoteAt)) + 1)
    return at > stringEnd && isRounded(digits) ? rescue(digits) : digits
  })
}

const parseWith = (text: string, rescue: (digits: string) => string): Json => {
  expectParsable("The JSON", text)
  if (!longDigits.test(text) || !text.matchAll(longIntegers).some(([digits]) => isRounded(digits)))
    return JSON.parse(text)
  // Bad syntax is reported for the text as it came.
  JSON.parse(text)
  return JSON.parse(rescued(text, rescue))
}

/**
 * JSON from one who cannot be told to change it, such as a webhook or a model. An integer that would be rounded
 * becomes a string of its digits. Throws as `JSON.parse` does, and `invalid_argument` for too many values.
 */
export const parseForeignJson = (text: string): Json => parseWith(text, (digits) => `"${digits}"`)

const refuse = (digits: string): never => {
  const shown = quote(digits)
  throw invalid(
    `The integer ${shown.slice(1, -1)} would be rounded to ${Number(digits)}. Send it as a string: ${shown}.`,
  )
}

/**
 * JSON from a sender who reads our errors. Throws `invalid_argument` for an integer that would be rounded, for too many
 * values, and for bad syntax, which `notJson` puts in words.
 */
export const parseSentJson = (text: string, notJson: (reason: string) => string): Json => {
  try {
    return parseWith(text, refuse)
  } catch (error) {
    throw isEvaError(error) ? error : invalid(notJson(EvaError.from(error).message))
  }
}
