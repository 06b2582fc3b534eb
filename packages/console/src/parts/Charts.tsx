import type { ReactNode } from "react"
import type { Tone } from "./Parts.tsx"

/** The style sheet has this many colours for series. */
export const SERIES = 6
const MAX_LABELS = 5

const percent = (part: number, whole: number): string => `${whole > 0 ? Math.min(100, (100 * part) / whole) : 0}%`

export const Sparkline = ({ values }: { values: ReadonlyArray<number> }): ReactNode => {
  const peak = Math.max(1, ...values)
  const line = values
    .map((value, index) => `${(index / (values.length - 1)) * 100},${29 - (value / peak) * 27}`)
    .join(" ")
  return (
    <svg className="sparkline" viewBox="0 0 100 30" preserveAspectRatio="none" aria-hidden>
      {values.length > 1 && (
        <>
          <polygon points={`0,30 ${line} 100,30`} />
          <polyline points={line} />
        </>
      )}
    </svg>
  )
}

/** How much of `total` is used or done. What has `failed` follows in red. */
export const Meter = (props: {
  label: string
  value: number
  failed?: number
  total: number
  tone?: Tone
}): ReactNode => (
  <span
    className="meter"
    role="progressbar"
    aria-label={props.label}
    aria-valuenow={props.value}
    aria-valuemax={props.total}
  >
    <i className={props.tone ?? "accent"} style={{ width: percent(props.value, props.total) }} />
    <i className="bad" style={{ width: percent(props.failed ?? 0, props.total) }} />
  </span>
)

/** The least round number that is at least `value`, and whose half is round too. */
const ceiling = (value: number): number => {
  const power = 10 ** Math.floor(Math.log10(value))
  return [1, 2, 4, 6, 8, 10].map((step) => step * power).find((step) => step >= value)!
}

export interface Bar {
  readonly label: string
  /** One for each series. */
  readonly values: ReadonlyArray<number>
}

/** Stacked bars, with a legend. */
export const BarChart = (props: {
  label: string
  series: ReadonlyArray<string>
  bars: ReadonlyArray<Bar>
  format: (value: number) => string
}): ReactNode => {
  const { label, series, bars, format } = props
  const sum = ({ values }: Bar): number => values.reduce((total, value) => total + value, 0)
  const top = ceiling(Math.max(...bars.map(sum)) || 1)
  const every = Math.ceil(bars.length / MAX_LABELS)
  return (
    <figure className="chart" aria-label={label}>
      <div className="scale" aria-hidden>
        {[top, top / 2, 0].map((value) => (
          <span key={value}>{format(value)}</span>
        ))}
      </div>
      <div className="bars">
        {bars.map((bar, index) => {
          const parts = series.flatMap((name, at) => (bar.values[at] ? `${name}: ${format(bar.values[at])}` : []))
          const told = [`${bar.label}: ${format(sum(bar))}`, ...parts].join("\n")
          return (
            <div key={bar.label} role="img" aria-label={told} title={told}>
              {bar.values.map((value, at) => (
                <i key={at} className={`series-${at}`} style={{ height: percent(value, top) }} />
              ))}
              {(bars.length - 1 - index) % every === 0 && <span>{bar.label}</span>}
            </div>
          )
        })}
      </div>
      <figcaption className="row wraps">
        {series.map((name, at) => (
          <span key={at} className="row">
            <i className={`series-${at}`} /> {name}
          </span>
        ))}
      </figcaption>
    </figure>
  )
}
