import { ifGiven, parseFields, quote } from "@evabus/core"
import { expectDecision, expectList } from "./Checks.ts"
import { allow, type Decision, strictest, type Verdict } from "./Decision.ts"
import { type FileRules, refusedNames } from "./Files.ts"
import { readShell, type Words } from "./Shell.ts"

/** Each rule is a program and perhaps its first arguments: `ls`, `git status`. The strictest that matches decides. */
export interface CommandRules {
  readonly allow?: ReadonlyArray<string> | undefined
  readonly ask?: ReadonlyArray<string> | undefined
  readonly deny?: ReadonlyArray<string> | undefined
  /** For a command that no rule matches. Defaults to `ask` where there is an `allow` list, and else to `allow`. */
  readonly default?: Decision | undefined
}

const checkList =
  (name: Decision) =>
  (list: ReadonlyArray<string> | undefined): void =>
    expectList(`commands.${name}`, list, /^[^\s*;|&"']+(?: [^\s*;|&"']+)*$/u, `plain words, such as "git status"`)

export const checkCommandRules = (rules: CommandRules): void => {
  parseFields("commands", rules, {
    allow: checkList("allow"),
    ask: checkList("ask"),
    deny: checkList("deny"),
    default: ifGiven((decision) => expectDecision("commands.default", decision)),
  })
}

/** Programs whose job is to run what their arguments say. */
const RUNNERS = new Set(
  [
    "bash sh dash zsh ksh eval source . exec command builtin trap alias hash enable let mapfile readarray compgen",
    "env xargs sudo doas su nice nohup time timeout watch setsid stdbuf flock chroot busybox parallel",
  ].flatMap((line) => line.split(" ")),
)

const MAX_RUNNER_DEPTH = 3
const MAX_RUNNER_WORDS = 32

const programOf = ([name]: Words): string | undefined => name?.slice(name.lastIndexOf("/") + 1)

const runsOthers = (words: Words): boolean =>
  RUNNERS.has(programOf(words) ?? "") ||
  (programOf(words) === "find" && words.some((word) => word === undefined || /^-(?:exec|ok)/u.test(word)))

/** A rule that allows is read narrowly: `ls` is not `./ls`. */
const startsWith = (words: Words, rule: string): boolean => rule.split(" ").every((word, at) => words[at] === word)

/** A rule that restricts is read widely: `git push` is also `/usr/bin/git -C app push`. */
const includes = (words: Words, rule: string, unknownMatches: boolean): boolean => {
  const [program, ...rest] = rule.split(" ")
  if (programOf([program]) !== programOf(words)) return false
  return (unknownMatches && words.includes(undefined)) || rest.every((word) => words.includes(word, 1))
}

const unclear = (why: string): Verdict => ({ decision: "ask", reason: `The command cannot be judged: ${why}.` })

const unlisted = (rules: CommandRules, reason: string): Verdict => ({
  decision: rules.default ?? (rules.allow ? "ask" : "allow"),
  reason,
})

const judgeWords = (rules: CommandRules, words: Words): Verdict => {
  if (words[0] === undefined)
    return strictest([unclear("a program's name is computed"), unlisted(rules, "A program's name is computed.")])
  for (const decision of ["deny", "ask"] as const) {
    const rule = rules[decision]?.find((each) => includes(words, each, false))
    if (rule) return { decision, reason: `${quote(rule)} is in commands.${decision}.` }
  }
  const feared = [...(rules.deny ?? []), ...(rules.ask ?? [])].find((rule) => includes(words, rule, true))
  const matched = rules.allow?.filter((rule) => startsWith(words, rule)) ?? []
  return strictest([
    matched.length > 0 ? allow : unlisted(rules, `${quote(words.join(" "))} is not in commands.allow.`),
    feared ? unclear(`its arguments are computed, and could make it ${quote(feared)}`) : allow,
    // To allow `bash test.sh` is to trust that script; to allow `xargs` is not to allow everything.
    runsOthers(words) && !matched.some((rule) => rule.split(" ").length === words.length)
      ? unclear(`${quote(words[0])} runs other commands`)
      : allow,
  ])
}

/** Finds a denied command among the arguments of one that runs others, so that no person is asked in vain. */
const deniedWithin = async (deny: CommandRules["deny"], words: Words, depth: number): Promise<Verdict> => {
  if (!deny || depth === MAX_RUNNER_DEPTH || !runsOthers(words)) return allow
  for (const [at, word] of words.slice(0, MAX_RUNNER_WORDS).entries()) {
    if (at === 0 || word === undefined) continue
    for (const inner of /\s/u.test(word) ? (await readShell(word)).commands : [words.slice(at)]) {
      const verdict = strictest([
        judgeWords({ deny }, inner),
        /\s/u.test(word) ? await deniedWithin(deny, inner, depth + 1) : allow,
      ])
      if (verdict.decision === "deny") return verdict
    }
  }
  return allow
}

/** Leaves out words that often look like a secrets file and are none: `echo .env`, `jq .key`. */
const possiblePaths = (words: Words): Words => {
  if (words[0] === "echo" || words[0] === "printf") return []
  if (words[0] !== "jq" && words[0] !== "yq") return words
  return words.filter((word) => !word?.startsWith("-")).slice(2)
}

/** Judges a command line on its parsed form. Where there are rules, what cannot be judged by them asks. */
export const judgeCommand = async (rules: CommandRules, files: FileRules, source: string): Promise<Verdict> => {
  const { commands, redirected, effects, doubts } = await readShell(source)
  const refused = refusedNames(files)
  const secret = [...commands.flatMap(possiblePaths), ...redirected].find((word) =>
    word?.split("/").some((name) => refused.test(name)),
  )
  const verdicts: Array<Verdict> = [
    secret === undefined ? allow : { decision: "ask", reason: `It names ${quote(secret)}, which may hold secrets.` },
  ]
  if (unlisted(rules, "").decision === "allow" && !rules.ask?.length && !rules.deny?.length) return verdicts[0]!

  for (const words of commands) verdicts.push(judgeWords(rules, words), await deniedWithin(rules.deny, words, 0))
  return strictest([
    ...verdicts,
    ...effects.map((effect) => unlisted(rules, `The command ${effect}, which commands.allow does not cover.`)),
    ...doubts.map(unclear),
  ])
}
