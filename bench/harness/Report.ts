import * as os from "node:os"
import type { Column } from "../suites.ts"
import type { Mode } from "./Job.ts"
import type { Row, SuiteResult } from "./Runner.ts"

export interface About extends Mode {
  readonly machine: string
  readonly versions: Record<string, string | undefined>
}

export const machine = (): string =>
  `${os.availableParallelism()} cores of ${os.cpus()[0]?.model.trim()}, ${Math.round(os.totalmem() / 2 ** 30)} GiB, ` +
  `${os.type()} ${os.release()} ${os.arch()}`

const format = (value: number, decimals: number): string =>
  value.toLocaleString("en-US", { minimumFractionDigits: decimals, maximumFractionDigits: decimals })

/** A column of figures, then one of ratios for each row that it is compared with. Each starts with its title. */
const cells = ({ metric, title, decimals, against = [] }: Column, rows: ReadonlyArray<Row>): Array<Array<string>> => {
  const column = (heading: string, show: (value: number) => string): Array<string> => [
    heading,
    ...rows.map(({ metrics }) => (metrics[metric] ? show(metrics[metric].median) : "")),
  ]
  const ratios = against.flatMap((name) => {
    const base = rows.find((row) => row.name === name)?.metrics[metric]
    return base ? [column(`× ${name}`, (value) => format(value / base.median, 2))] : []
  })
  return [column(title, (value) => format(value, decimals)), ...ratios]
}

const table = (result: SuiteResult): string => {
  const rows = result.rows.toSorted((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }))
  const names = ["", ...rows.map(({ name }) => name)]
  const columns = [names, ...result.columns.flatMap((column) => cells(column, rows))].map((texts, index) => {
    const width = Math.max(...texts.map((text) => text.length))
    const padded = texts.map((text) => (index === 0 ? text.padEnd(width) : text.padStart(width)))
    return padded.toSpliced(1, 0, (index === 0 ? "" : ":").padStart(width, "-"))
  })
  return Array.from(
    { length: rows.length + 2 },
    (_, line) => `| ${columns.map((column) => column[line]).join(" | ")} |`,
  ).join("\n")
}

export const markdown = (about: About, results: ReadonlyArray<SuiteResult>): string =>
  [
    about.quick && "**With `--quick`, these figures measure nothing.**",
    about.source && "evabus ran from its sources, not from the built package.",
    about.profile && "evabus ran under the profiler, which slows it. The profiles are in `bench/.profiles`.",
    ...results.flatMap((result) => [
      `## ${result.suite} (${result.runs === 1 ? "1 run" : `medians of ${result.runs} runs`})`,
      result.rows.length > 0 && table(result),
      ...result.failures.map((failure) => `**Failed:** ${failure}`),
    ]),
    `Machine: ${about.machine}.`,
    `Versions: ${Object.entries(about.versions)
      .map(([name, version]) => `${name} ${version}`)
      .join(", ")}.`,
  ]
    .filter(Boolean)
    .join("\n\n")
