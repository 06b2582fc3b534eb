// Runs an actor on the installed package, and checks what was loaded for it.
import assert from "node:assert/strict"
import { readFileSync } from "node:fs"
import { registerHooks } from "node:module"

const files = new Set<string>()
registerHooks({
  load(url, context, next) {
    if (url.startsWith("file:")) files.add(url)
    return next(url, context)
  },
})

const { createRuntime, defineActor } = await import("evabus")
const eva = await createRuntime({ data: "loaded", actors: { echo: defineActor({ handle: ({ payload }) => payload }) } })
assert.equal((await eva.invoke({ target: { agent: "echo" } })).status, "completed")
await eva.close()

// The build marks each source file's code with its path.
const sources = [...files].flatMap((url) =>
  url.includes("/evabus/dist/")
    ? (readFileSync(new URL(url), "utf8").match(/(?<=^\/\/ )(?:packages|node_modules)\/\S+$/gmu) ?? [])
    : url,
)
assert(sources.includes("packages/runtime/src/Load.ts"), "The build no longer marks its sources.")

// Of the other adapters, `import "evabus"` needs the code that defines and checks their options.
const UNUSED = [
  /^packages\/(?:project|cli|daemon|testing|adapter-(?:chat|cluster|postgres))\//u,
  /^packages\/adapter-(?:acp|lua|mcp|models|openapi|sandbox)\/.*(?:program|LuaActor|Server|Anthropic|OpenAi\w+|Google)\.ts$/u,
  /node_modules\/(?!effect\/|@effect\/(?:sql-sqlite-node|platform-node)|picomatch\/|ipaddr\.js\/)/u,
]
assert.deepEqual(
  sources.filter((source) => UNUSED.some((pattern) => pattern.test(source))),
  [],
)
console.log("An actor loads no project loader, and no adapter's library.")
