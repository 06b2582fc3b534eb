// Compiles this folder as a user's program, against the built package, with the `tsc` at the path that is given. A line
// after `// error: <text>` must fail with that text in its message, and no other line may fail.
import { spawnSync } from "node:child_process"
import { globSync, readFileSync } from "node:fs"
import { resolve } from "node:path"

const [tsc = "tsc"] = process.argv.slice(2)

/** The compiler's messages, by `file:line`. */
const errorsOf = (folder: string): Map<string, string> => {
  const { stdout, error } = spawnSync(tsc, ["-p", `${import.meta.dirname}/${folder}`, "--pretty", "false"], {
    encoding: "utf8",
  })
  if (error) throw error
  const errors = new Map<string, string>()
  for (const message of stdout.split(/\n(?=\S)/u).filter(Boolean)) {
    const [, file, line] = /^(.+?)\((\d+),\d+\)/u.exec(message) ?? []
    const place = file ? `${resolve(file)}:${line}` : folder
    errors.set(place, (errors.get(place) ?? "") + message)
  }
  return errors
}

const expectedIn = (file: string): Array<[place: string, text: string]> =>
  readFileSync(file, "utf8")
    .split("\n")
    .flatMap((line, index) => {
      const text = /^\s*\/\/ error: (.+)/u.exec(line)?.[1]
      return text ? [[`${file}:${index + 2}`, text]] : []
    })

// Each is a program of its own, because a project's declarations hold for all of a program.
for (const folder of ["code", "project"]) {
  const errors = errorsOf(folder)
  const expected = new Map(globSync(`${import.meta.dirname}/${folder}/**/*.ts`).flatMap(expectedIn))
  const problems = [
    ...[...errors].flatMap(([place, message]) => (expected.has(place) ? [] : [message])),
    ...[...expected].flatMap(([place, text]) =>
      errors.get(place)?.includes(text)
        ? []
        : [`${place} must fail with: ${text}\n${errors.get(place) ?? "It compiles."}`],
    ),
  ]
  if (problems.length > 0) process.exitCode = 1
  console.log(problems.join("\n") || `${folder}: ${expected.size} mistakes are explained, and the rest compiles.`)
}
