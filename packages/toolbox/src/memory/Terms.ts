import { foldText } from "@evabus/core"

/** Scripts that are written without spaces, or like Korean, glue particles to their words. */
const UNSPACED = String.raw`\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}ー\p{sc=Hangul}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}\p{sc=Tibetan}`
const RUNS = new RegExp(
  String.raw`(?<unspaced>[${UNSPACED}]+)|(?:(?![${UNSPACED}])[\p{L}\p{N}\p{M}])+|\p{Extended_Pictographic}`,
  "gu",
)

const MAX_TERM_CHARACTERS = 40

/**
 * The words of a text, in any script, as a full-text index can take them: no space, quote or operator is left. Text
 * without spaces becomes its characters and their pairs, which needs no dictionary. The pairs make the ranking.
 */
export const termsOf = (text: string): Array<string> =>
  [...foldText(text).matchAll(RUNS)].flatMap(({ 0: run, groups }) => {
    const characters = Array.from(run)
    if (!groups?.["unspaced"]) return [characters.slice(0, MAX_TERM_CHARACTERS).join("")]
    if (characters.length === 1) return characters
    const pairs = characters.slice(1).map((character, index) => characters[index] + character)
    // A single Chinese character is often a word. A single letter of an alphabet is not.
    return [...pairs, ...characters.filter((character) => /\p{sc=Han}/u.test(character))]
  })
