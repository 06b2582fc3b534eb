import type { CommandRules } from "./Commands.ts"
import { DECISIONS } from "./Decision.ts"

export interface Preset {
  readonly commands: CommandRules
  readonly readOnly: boolean
}

/** None of these has an option that writes a file or runs a program, as `sort -o`, `find -delete` and `rg --pre` do. */
const READERS = "basename cat cd cmp comm cut diff dirname du echo grep head ls nl pwd stat tail tr wc".split(" ")

/** Rules for a sandbox to start from. */
export const PRESETS: Readonly<Record<"read-only" | "development", Preset>> = {
  "read-only": { commands: { allow: READERS, default: "deny" }, readOnly: true },
  development: {
    commands: {
      ask: ["git push", "npm publish", "pnpm publish", "yarn publish", "cargo publish", "twine upload", "ssh", "scp"],
      deny: ["sudo", "su", "doas"],
    },

    readOnly: false,
  },
}

/** Each list of `base` with that of `more` added. */
export const extendRules = (base: CommandRules, more: CommandRules): CommandRules => {
  const joined = DECISIONS.flatMap((list) => (base[list] ? [[list, [...base[list], ...(more[list] ?? [])]]] : []))
  return { ...more, ...Object.fromEntries(joined), default: more.default ?? base.default }
}
