import module, { type ResolveFnOutput } from "node:module"

const folderOf = (url: string): string => url.slice(0, url.lastIndexOf("/") + 1)

const OWN_FOLDER = folderOf(import.meta.url)
const effectPackage = /\/node_modules\/(?:effect|@effect\/[^/]+)\//u
const relativeScript = /^\.\.?\/[\w./-]+\.js$/u

/**
 * Spares Node most of its search for Effect's code and ours. Effect's 300 modules import each other thousands of times,
 * and for every one Node reads the disk and copies a `package.json`: a quarter of a start. Other packages are left to
 * Node, since they may probe for a file that is missing, hold links, or give `require.resolve` paths that no hook sees.
 */
export const rememberResolutions = (): void => {
  const known = new Map<string, ResolveFnOutput>()
  /** Where one script has turned out to be a module, so are its neighbours. */
  const moduleFolders = new Set<string>()
  module.registerHooks({
    resolve(specifier, context, next) {
      const { parentURL = "", conditions, importAttributes } = context
      const isFamiliar = effectPackage.test(parentURL) || parentURL.startsWith(OWN_FOLDER)
      if (!isFamiliar || importAttributes?.["type"]) return next(specifier, context)

      // Before Node 24.5, `require` gives a Set.
      const question = `${specifier} ${folderOf(parentURL)} ${[...conditions].join()}`
      const remembered = known.get(question)
      if (remembered) return remembered
      const url = relativeScript.test(specifier) ? new URL(specifier, parentURL).href : undefined
      const found = url && moduleFolders.has(folderOf(url)) ? { url, format: "module" } : next(specifier, context)
      if (found.url === url && found.format === "module") moduleFolders.add(folderOf(url))
      const answer = { ...found, shortCircuit: true }
      known.set(question, answer)
      return answer
    },
  })
}
