import { execFileSync } from "node:child_process"
import type { FilePart } from "../src/index.ts"

/** The files under `data` that hold `text`. Another process reads them, since closing one here would drop the store's lock. */
export const holders = (data: string, text: string): Array<string> => {
  const script = `const fs = require("node:fs"), [root, text] = process.argv.slice(1)
    const files = fs.readdirSync(root, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile())
    const found = files.filter(({ parentPath, name }) => fs.readFileSync(parentPath + "/" + name).includes(text))
    console.log(JSON.stringify(found.map(({ name }) => name)))`
  return JSON.parse(execFileSync(process.execPath, ["-e", script, data, text], { encoding: "utf8" }))
}

/** An image whose bytes are its name, over and over. */
export const photo = (name: string, bytes = 1000): FilePart => ({
  type: "image",
  mediaType: "image/png",
  name,
  data: Buffer.alloc(bytes, `${name} photo `).toString("base64"),
})
