import { existsSync } from "node:fs"
import { delimiter, join } from "node:path"
import { type Browser, chromium } from "playwright-core"

export const DESKTOP = { width: 1360, height: 860 }
export const PHONE = { width: 390, height: 844 }

export const launch = (): Promise<Browser> => {
  const candidates = (process.env["PATH"] ?? "").split(delimiter).map((folder) => join(folder, "chromium"))
  const executablePath = candidates.find((file) => existsSync(file))
  if (!executablePath) throw new Error("These tests need chromium on the PATH.")
  const args = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
  ]
  return chromium.launch({ executablePath, args })
}
