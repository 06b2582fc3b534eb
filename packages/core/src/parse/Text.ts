const encoder = new TextEncoder()

/** Whether `text` takes more than `maxBytes` as UTF-8. It encodes only when the length alone cannot tell. */
export const exceedsBytes = (text: string, maxBytes: number): boolean =>
  text.length * 3 > maxBytes && (text.length > maxBytes || encoder.encode(text).length > maxBytes)

/** `text` with each of its UTF-16 units as an escape, which JSON reads back as the same text. */
export const spellOut = (text: string): string =>
  text.replaceAll(/[^]/g, (unit) => (unit === "\n" ? "\\n" : `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`))

/** `text` with all spelled out that a terminal would obey, or that would make a line read as something else. */
export const inert = (text: string): string => text.replaceAll(/[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu, spellOut)

/** Characters that show as nothing, as a space that is not one, or as whatever a font likes, or that reorder text. */
const UNSEEN = /(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\uFFFC]/gu

/** `text` on one line, for a person to decide by: every character that they could not see is spelled out. */
export const visible = (text: string): string => text.replaceAll(UNSEEN, spellOut)

/** All of `value` as JSON with {@link visible} lines, which reads back as the same value. */
export const visibleJson = (value: unknown, indent = 2): string =>
  JSON.stringify(value ?? null, null, indent)
    .split("\n")
    .map(visible)
    .join("\n")

const MAX_QUOTED_CHARACTERS = 80

/** Someone's text, made fit for an error message: quoted, escaped and cut short. */
export const quote = (text: string): string =>
  inert(JSON.stringify(text.length > MAX_QUOTED_CHARACTERS ? `${text.slice(0, MAX_QUOTED_CHARACTERS)}…` : text))

const editDistance = (from: string, to: string): number => {
  let row = Array.from({ length: to.length + 1 }, (_, column) => column)
  for (let line = 0; line < from.length; line++) {
    const next = [line + 1]
    for (let column = 0; column < to.length; column++) {
      const replace = row[column]! + (from[line] === to[column] ? 0 : 1)
      next.push(Math.min(replace, row[column + 1]! + 1, next[column]! + 1))
    }
    row = next
  }
  return row[to.length]!
}

const MAX_TYPO_EDITS = 2

/** The sentence ` Did you mean "x"?` when one of `known` is a near miss of `name`, or else nothing. */
export const didYouMean = (name: string, known: Iterable<string>): string => {
  const [nearest] = [...known]
    .filter((candidate) => Math.abs(candidate.length - name.length) <= MAX_TYPO_EDITS)
    .map((candidate) => ({ candidate, edits: editDistance(name.toLowerCase(), candidate.toLowerCase()) }))
    .filter(({ candidate, edits }) => edits <= MAX_TYPO_EDITS && edits < candidate.length)
    .toSorted((a, b) => a.edits - b.edits)
  return nearest ? ` Did you mean ${quote(nearest.candidate)}?` : ""
}

/** "a step" or "an actor". It goes by the first letter, which is right for the words of evabus's own. */
export const withArticle = (noun: string): string => `${/^[aeiou]/u.test(noun) ? "an" : "a"} ${noun}`

/** Accents, and the vowel marks of Hebrew and Arabic: people leave them out as often as not. */
const OPTIONAL_MARKS = /[\u0300-\u036f\u05b0-\u05c2\u064b-\u0652]|\ufe0f/gu
/** Their capitals are also those of σ, ss and i. */
const SECOND_LOWER_CASES = /[ςßı]/gu

/** Text as a search compares it: in lower case, without accents, and with one form for each letter. */
export const foldText = (text: string): string =>
  /^\p{ASCII}*$/u.test(text)
    ? text.toLowerCase()
    : text
        .normalize("NFKD")
        .toLowerCase()
        .replaceAll(OPTIONAL_MARKS, "")
        .replaceAll(SECOND_LOWER_CASES, (letter) => letter.toUpperCase().toLowerCase())
        .normalize("NFC")
