import { defineConfig } from "tsdown"
import { copyFileSync, globSync } from "node:fs"
import { basename, join } from "node:path"
import { embed } from "./build/Embed.ts"
import { imports } from "./build/Imports.ts"
import { licenses } from "./build/Licenses.ts"
import manifest from "./package.json" with { type: "json" }

// The manifest's `exports` is the one list: "./<name>": "./dist/<name>.js" publishes packages/<name>, or the entry below.
const names = Object.values(manifest.exports).flatMap((file) => /^\.\/dist\/(.+)\.js$/u.exec(file)?.[1] ?? [])

const consoleBuilt = Promise.withResolvers<void>()

// What is not in the manifest's `dependencies` or `peerDependencies` goes inside dist, as far as it is used.
const library = defineConfig({
  entry: {
    ...Object.fromEntries(names.map((name) => [name, `packages/${name}/src/index.ts`])),
    // The subpaths that are not packages of their own.
    effect: "packages/runtime/src/effect.ts",
    react: "packages/client/src/react.ts",
    "ai-sdk": "packages/adapter-models/src/ai-sdk/index.ts",
    eva: "packages/cli/src/bin.ts",
    "project-loader": "packages/runtime/src/project-loader.ts",
    "sandbox-worker": "packages/adapter-sandbox/src/sandbox-worker.ts",
  },
  plugins: [embed(consoleBuilt.promise), licenses("dist/licenses"), imports],
  // Of the packages inside dist, only the PostgreSQL driver may give a public type. The install check would fail on another.
  deps: { onlyBundle: false, dts: { neverBundle: (id) => /^(?!@evabus\/|@effect\/sql-pg)[@a-z]/u.test(id) } },
  platform: "node",
  fixedExtension: false,
  sourcemap: false,
  dts: { sourcemap: false },
  // A project gets the running "evabus" through an `import()` that is not there to split code.
  checks: { ineffectiveDynamicImport: false },
  logLevel: "warn",
})

const STATIC_FILES = [
  "packages/console/public/*",
  "node_modules/@fontsource-variable/*/files/*-latin-wght-normal.woff2",
]

// Static files for a browser, with all that they import inside them.
const webConsole = defineConfig({
  name: "console",
  entry: "packages/console/src/main.tsx",
  tsconfig: "packages/console/tsconfig.json",
  copy: ["inter", "jetbrains-mono"].map((font) => ({
    from: `node_modules/@fontsource-variable/${font}/LICENSE`,
    to: `dist/licenses/@fontsource-variable/${font}`,
  })),
  plugins: [
    licenses("dist/licenses"),
    {
      // The library's build waits for these files, and tsdown's own "build:done" waits for the library.
      name: "static-files",
      writeBundle() {
        for (const file of globSync(STATIC_FILES)) copyFileSync(file, join("dist/console", basename(file)))
        consoleBuilt.resolve()
      },
    },
  ],
  outDir: "dist/console",
  platform: "browser",
  target: "es2024",
  deps: { alwaysBundle: () => true },
  // In a browser, Markdown's parser would decode `&amp;` through `innerHTML`, which the page's policy forbids.
  inputOptions: { resolve: { conditionNames: ["worker", "browser", "import", "default"] } },
  define: { "process.env.NODE_ENV": '"production"' },
  minify: true,
  dts: false,
  checks: { moduleLevelDirective: false },
  logLevel: "warn",
})

export default [library, webConsole]
