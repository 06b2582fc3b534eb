// Checks the manual: every relative link leads somewhere, and every `ts` block compiles against the source.
//
// - A block that starts with a path, such as `// actors/billing.ts`, is that file. Other blocks on the page can import it.
// - A block with no path and no import gets the exports of `evabus` and `evabus/testing`, with `z`, `test` and `expect`.
// - Any block may use `eva`, `session`, `token` and a tool's `ctx`. Declare anything else in a comment before the block:
//   `<!-- given declare const csv: string -->`. Such a comment that starts with a path is a hidden file for the page to import.
// - `<!-- unchecked the reason -->` exempts the next block.
import { spawnSync } from "node:child_process"
import { existsSync, globSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { dirname, join, resolve } from "node:path"
import { type Block, readPage } from "./Page.ts"

process.chdir(join(import.meta.dirname, "../.."))
const manual = globSync(["*.md", "docs/**/*.md", "blog/*.md"])
const readmes = globSync(["{packages,examples}/*/README.md", "bench/README.md"])

const brokenLinks = (page: string): Array<string> =>
  readPage(page).links.flatMap(({ url, line }) => {
    if (URL.canParse(url)) return []
    const [path, anchor] = decodeURI(url).split("#")
    const target = path ? join(dirname(page), path) : page
    if (!existsSync(target)) return [`${page}:${line}: there is no ${target}.`]
    const lost = anchor && target.endsWith(".md") && !readPage(target).anchors.has(anchor)
    return lost ? [`${page}:${line}: ${target} has no heading #${anchor}.`] : []
  })

interface Snippet {
  readonly page: string
  readonly source: string
}

const ambient: Record<string, ReadonlyArray<string>> = {
  evabus: Object.keys(await import("@evabus/runtime")),
  "evabus/testing": Object.keys(await import("@evabus/testing")),
  vitest: ["expect", "test"],
  zod: ["z"],
}

/** What a fragment leaves out. A block that names its file or has an import must stand as it is. */
const impliedImports = ({ code, file }: Block): string =>
  file !== undefined || /^import /mu.test(code)
    ? ""
    : Object.entries(ambient)
        .map(
          ([from, names]) =>
            `import { ${names.filter((name) => !code.includes(`const ${name} `)).join()} } from "${from}"\n`,
        )
        .join("")

/** Each block as a module, by its path. The code keeps its line number, so the compiler's lines are the page's. */
const snippetsOf = (page: string): Array<[string, Snippet]> => {
  const { blocks } = readPage(page)
  return blocks.flatMap((block, index): Array<[string, Snippet]> => {
    const { lang, code, line, file } = block
    if (!/^(?:tsx?|typescript)$/u.test(lang) && !(lang === "given" && file)) return []
    const before = blocks[index - 1]
    if (before?.lang === "unchecked") {
      console.log(`${page}:${line}: not checked: ${before.code}`)
      return []
    }
    const given = before?.lang === "given" && !before.file ? before.code : ""
    const name = file ?? `fragment.${lang === "tsx" ? "tsx" : "ts"}`
    const isLast = blocks.findLast((other) => other.file === name) === block
    const context = `${impliedImports(block)}${given}`.replaceAll("\n", ";")
    const source = `${context}${"\n".repeat(line - 1)}${code}`
    return [[join(page, isLast ? name : name.replace(/(?=\.tsx?$)/u, `.${line}`)), { page, source }]]
  })
}

const typeErrors = (snippets: ReadonlyMap<string, Snippet>): Array<string> => {
  const folder = mkdtempSync(join(tmpdir(), "eva-docs-"))
  const write = (path: string, text: string): void => {
    mkdirSync(dirname(join(folder, path)), { recursive: true })
    writeFileSync(join(folder, path), text)
  }
  try {
    for (const [path, { source }] of snippets) write(path, source)
    symlinkSync(resolve("node_modules"), join(folder, "node_modules"), "junction")
    write("package.json", JSON.stringify({ type: "module" }))
    // The tutorial's files are laid over the starter's.
    const compilerOptions = { jsx: "react-jsx", rootDirs: ["docs/start/tutorial.md", resolve("examples/starter")] }
    const files = [resolve(".ci/docs/ambient.d.ts"), ...snippets.keys()]
    write("tsconfig.json", JSON.stringify({ extends: resolve("tsconfig.json"), compilerOptions, files, include: [] }))
    const { status, stdout, error } = spawnSync("tsc", ["--pretty", "false"], { cwd: folder, encoding: "utf8" })
    if (error) throw error
    const onPage = (whole: string, path: string, line: string): string => {
      const page = snippets.get(path)?.page
      return page ? `${page}:${line}` : whole
    }
    return status === 0 ? [] : [stdout.replaceAll(/^(\S+)\((\d+),\d+\)/gmu, onPage)]
  } finally {
    rmSync(folder, { recursive: true })
  }
}

const snippets = new Map(manual.flatMap(snippetsOf))
const problems = [...[...manual, ...readmes].flatMap(brokenLinks), ...typeErrors(snippets)]
if (problems.length > 0) process.exitCode = 1
console.log(problems.join("\n") || `${snippets.size} code blocks compile, and all links resolve.`)
