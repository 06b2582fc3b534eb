import { readdirSync } from "node:fs"
import { defineConfig, type OxlintOverride } from "oxlint"

/** The package order. A package imports only from the rows above its own. */
const rows = [
  ["core"],
  ["api"],
  ["client"],
  ["policy"],
  ["eventbus"],
  ["scheduler"],
  ["agent-runtime"],
  ["auth"],
  ["session"],
  ["toolbox", "channel"],
  ["adapter-*"],
  ["project", "admin"],
  ["daemon"],
  ["runtime"],
  ["testing"],
  ["cli", "console"],
]

for (const name of readdirSync(new URL("packages", import.meta.url))) {
  if (!name.startsWith(".") && !rows.flat().includes(name.replace(/^adapter-.*/u, "adapter-*"))) {
    throw new Error(`packages/${name} has no place in the package order. Add it to a row in oxlint.config.ts.`)
  }
}

type Ban = ({ group: Array<string> } | { regex: string }) & { message: string }

const barrels: Ban = {
  regex: "^(effect|@effect/platform-node)$",
  message: 'A barrel slows every start. Import a subpath, such as "effect/Effect".',
}

// A workspace's `exports` closes the rest of it to `@evabus/<name>/...`.
const backDoors: Ban = {
  group: ["evabus", "evabus/**", "../**/src/**"],
  message: 'Import another package through its entry point, such as "@evabus/core".',
}

const nodeOnly: Ban = {
  group: ["node:*", "node:*/**", "@effect/platform-node/**"],
  message: "This package also runs where Node does not.",
}

const drivers: Ban = {
  group: ["node:sqlite", "@effect/sql-*", "@effect/sql-*/**"],
  message: "Only an adapter knows a database driver.",
}

const react: Ban = {
  group: ["react", "react/**", "./react.ts"],
  message: "The client must load without React. Only src/react.ts may import it.",
}

const portable = ["core", "api", "client", "policy", "console"]

const importsOf = (name: string, above: ReadonlyArray<string>, ...more: Array<Ban>): OxlintOverride => {
  const order: Ban = {
    group: ["@evabus/**", ...above.flatMap((allowed) => [`!@evabus/${allowed}`, `!@evabus/${allowed}/**`])],
    message: `${name} may import ${above.join(", ") || "no other package"}.`,
  }
  const bans = [barrels, backDoors, order, ...more]
  if (portable.includes(name)) bans.push(nodeOnly)
  if (name !== "adapter-*") bans.push(drivers)
  return { files: [`packages/${name}/src/**`], rules: { "no-restricted-imports": ["error", { patterns: bans }] } }
}

const passItIn = "core has no I/O, clock or randomness. Take the value as an argument."

const purity: OxlintOverride = {
  files: ["packages/core/src/**"],
  rules: {
    "no-restricted-globals": [
      "error",
      ..."Date performance crypto setTimeout setInterval setImmediate process Buffer fetch console globalThis"
        .split(" ")
        .map((name) => ({ name, message: passItIn })),
    ],
    "no-restricted-properties": ["error", { object: "Math", property: "random", message: passItIn }],
  },
}

export default defineConfig({
  // These hold mistakes on purpose, and compile only against the built package.
  ignorePatterns: [".ci/types/*/**"],
  plugins: ["typescript", "oxc", "unicorn", "import"],
  options: { typeAware: true },
  categories: { correctness: "error" },
  rules: {
    eqeqeq: "error",
    "no-var": "error",
    "prefer-const": "error",
    "no-unused-vars": ["error", { argsIgnorePattern: "^_", varsIgnorePattern: "^_", ignoreRestSiblings: true }],
    "import/no-cycle": ["error", { ignoreTypes: false }],
    "import/no-duplicates": "error",
    "typescript/ban-ts-comment": "error",
    "typescript/no-deprecated": "error",
    "typescript/no-explicit-any": "error",
    "typescript/no-misused-promises": "error",
    "typescript/no-unnecessary-type-assertion": "error",
    "typescript/switch-exhaustiveness-check": ["error", { considerDefaultExhaustiveForUnions: true }],
    "unicorn/prefer-node-protocol": "error",
    // `Effect.gen` and `Effect.fn` take a generator whether or not it has anything to wait for.
    "require-yield": "off",
  },
  overrides: [
    { files: ["packages/*/src/**"], rules: { "typescript/explicit-module-boundary-types": "error" } },
    ...rows.flatMap((row, index) => row.map((name) => importsOf(name, rows.slice(0, index).flat()))),
    { ...importsOf("client", ["core", "api"], react), excludeFiles: ["packages/client/src/react.ts"] },
    purity,
  ],
})
