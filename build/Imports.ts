import type { Rolldown } from "tsdown"

const CREATE_REQUIRE = /^import \{ createRequire \} from "node:module";\n/mu

/** The usual banner for esbuild imports `createRequire` too, and a second import of that name is a syntax error. */
const withoutCreateRequire = (code: string): string =>
  CREATE_REQUIRE.test(code)
    ? code
        .replace(CREATE_REQUIRE, "")
        .replaceAll(/(?<!\.)\bcreateRequire\(/gu, 'process.getBuiltinModule("node:module").createRequire(')
    : code

/** Declarations still import a package whose types all turned out to be private, though users do not have it. */
const withoutUnusedPackages = (code: string): string => code.replaceAll(/^import "[^.].*\n/gmu, "")

/** Takes the imports out of dist that would fail a user's build. */
export const imports: Rolldown.Plugin = {
  name: "imports",
  generateBundle(_, output) {
    for (const file of Object.values(output))
      if (file.type === "chunk")
        file.code = (file.fileName.endsWith(".d.ts") ? withoutUnusedPackages : withoutCreateRequire)(file.code)
  },
}
