import module, { type ResolveFnOutput } from "node:module"

const folderOf = (url: string): string => url.slice(0, url.lastIndexOf("/") + 1)

const OWN_FOLDER = folderOf(import.meta.url)
const relativeScript = /^\.\.?\/[\w./-]+\.js$/u

/**
 * Spares Node most of its search for installed code, which does not change while we run. Effect's 300 modules import
 * each other thousands of times, and for every one Node reads the disk and copies a `package.json`: a quarter of a start.
 */
export const rememberResolutions = (): void => {
  const known = new Map<string, ResolveFnOutput>()
  /** Where one script has turned out to be a module, so are its neighbours. */
  const moduleFolders = new Set<string>()
  module.registerHooks({
    resolve(specifier, context, next) {
      const { parentURL = "", conditions, importAttributes } = context
      const isInstalled = parentURL.includes("/node_modules/") || parentURL.startsWith(OWN_FOLDER)
      if (!isInstalled || importAttributes?.["type"]) return next(specifier, context)

      const question = `${specifier} ${folderOf(parentURL)} ${conditions.join()}`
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
