import { copyFileSync, existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import type { Rolldown } from "tsdown"

const PACKAGE = /^(?<folder>[^\0]*\/node_modules\/(?<name>(?:@[^/]+\/)?[^/]+))\//u
const LEGAL_FILE = /^(?:licen[cs]e|copying|notice|third.party)/iu

/** Copies the licence and notices of each package that has code in the output to `<to>/<package>/`. */
export const licenses = (to: string): Rolldown.Plugin => ({
  name: "licenses",
  generateBundle(_, output) {
    const ids = Object.values(output).flatMap((file) => (file.type === "chunk" ? file.moduleIds : []))
    for (const id of ids) {
      const { folder, name } = PACKAGE.exec(id.replaceAll("\\", "/"))?.groups ?? {}
      if (!folder || !name || existsSync(join(to, name))) continue
      mkdirSync(join(to, name), { recursive: true })
      const files = readdirSync(folder).filter((file) => LEGAL_FILE.test(file))
      for (const file of files) copyFileSync(join(folder, file), join(to, name, file))
      if (files.length > 0) continue
      const { license, author } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"))
      if (!license) this.error(`${name} states no licence, so it cannot go inside dist.`)
      writeFileSync(join(to, name, "LICENSE.json"), JSON.stringify({ name, license, author }))
    }
  },
})
