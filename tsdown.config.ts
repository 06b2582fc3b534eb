import { defineConfig } from "tsdown"
import manifest from "./package.json" with { type: "json" }

// The manifest's `exports` is the one list: "./<name>": "./dist/<name>.js" publishes packages/<name>, or the entry below.
const names = Object.values(manifest.exports).flatMap((file) => /^\.\/dist\/(.+)\.js$/u.exec(file)?.[1] ?? [])

const library = defineConfig({
  entry: {
    ...Object.fromEntries(names.map((name) => [name, `packages/${name}/src/index.ts`])),
    // The subpaths that are not packages of their own.
    effect: "packages/runtime/src/effect.ts",
    react: "packages/client/src/react.ts",
    "ai-sdk": "packages/adapter-models/src/ai-sdk/index.ts",
    eva: "packages/cli/src/bin.ts",
    "html-worker": "packages/toolbox/src/web/html-worker.ts",
    "openapi-worker": "packages/adapter-openapi/src/openapi-worker.ts",
    "lua-worker": "packages/adapter-lua/src/lua-worker.ts",
    "sandbox-worker": "packages/adapter-sandbox/src/sandbox-worker.ts",
  },
  platform: "node",
  fixedExtension: false,
  sourcemap: false,
  dts: { sourcemap: false },
  // A project gets the running "evabus" through an `import()` that is not there to split code.
  checks: { ineffectiveDynamicImport: false },
  logLevel: "warn",
})

const insideConsole = [
  "react",
  "effect",
  "lucide-react",
  "react-markdown",
  "remark-gfm",
  "@dagrejs/dagre",
  "@tanstack/react-query",
  "@fontsource-variable/inter",
  "@fontsource-variable/jetbrains-mono",
]

// Static files for a browser, with all that they import inside them.
const webConsole = defineConfig({
  name: "console",
  entry: "packages/console/src/main.tsx",
  tsconfig: "packages/console/tsconfig.json",
  copy: [
    "packages/console/public/*",
    "node_modules/@fontsource-variable/*/files/*-latin-wght-normal.woff2",
    ...insideConsole.map((name) => ({
      from: `node_modules/${name}/{LICENSE,license}`,
      to: `dist/console/licenses/${name}`,
    })),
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
