import { execFileSync } from "node:child_process"
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { vi } from "vitest"

const PROGRAMS = "sh bash stat cat ls ln seq sleep head grep id touch chmod true curl python3"

// No registry is asked, and the default limits on files and processes are above what a container's host may allow.
const CONFIGURATION = `
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
runtime = "runc"
pull_policy = "never"
`

/** Imports an image into Podman that is made of this machine's own programs. Gives the function that removes it. */
export const importImage = (image: string): (() => void) => {
  const top = mkdtempSync(join(tmpdir(), "evabus-image-"))
  writeFileSync(join(top, "containers.conf"), CONFIGURATION)
  vi.stubEnv("CONTAINERS_CONF", join(top, "containers.conf"))
  mkdirSync(join(top, "root"))
  symlinkSync("usr/bin", join(top, "root/bin"))
  const script = `
    programs=$(printf '/usr/bin/%s ' ${PROGRAMS})
    libraries=$(ldd $programs /usr/lib/python3.*/lib-dynload/*.so | grep -o '/lib[^ ]* (' | cut -d' ' -f1 | sort -u)
    cp --parents --recursive --dereference $programs $libraries /usr/lib/python3.* root
    tar -C root -c . | podman import --quiet - "$0"`
  execFileSync("bash", ["-ec", script, image], { cwd: top })
  return () => {
    execFileSync("podman", ["rmi", "--force", image])
    rmSync(top, { recursive: true })
  }
}
