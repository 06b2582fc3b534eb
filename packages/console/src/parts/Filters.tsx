import { ChevronDown, ListFilter } from "lucide-react"
import { type ReactNode, useState } from "react"
import { zone } from "../Format.ts"
import { go, href, useRoute } from "../Route.ts"

/** One field of a view's address. */
export interface Field {
  readonly name: string
  readonly label: string
  readonly hint?: string
  readonly options?: ReadonlyArray<string>
  /** A `time` is shown in the browser's zone, and is in UTC in the address. A `hidden` field shows only once it is set. */
  readonly kind?: "time" | "date" | "wide" | "hidden"
}

export const KEY: Field = { name: "key", label: "Key" }
export const TENANT: Field = { name: "tenant", label: "Tenant" }

/** The time in a field of the address. What is no time is left for the daemon to refuse. */
export const timeIn = (text: string | undefined): number | undefined =>
  text === undefined ? undefined : Date.parse(text)

const toLocal = (text: string): string => {
  const time = new Date(text)
  if (Number.isNaN(time.getTime())) return ""
  return new Date(time.getTime() - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 16)
}

export const Choice = (props: {
  label: string
  /** The name of choosing none. */
  any?: string
  options: ReadonlyArray<string>
  value: string | undefined
  onChange: (value: string) => void
}): ReactNode => (
  <span className="choice">
    <select aria-label={props.label} value={props.value ?? ""} onChange={({ target }) => props.onChange(target.value)}>
      {props.any && <option value="">{props.any}</option>}
      {[...new Set([...props.options, ...(props.value ? [props.value] : [])])].map((option) => (
        <option key={option}>{option}</option>
      ))}
    </select>
    <ChevronDown />
  </span>
)

const Input = (props: { field: Field; value: string | undefined; onApply: (text: string) => void }): ReactNode => {
  const { field, value = "", onApply } = props
  const { label, hint, kind } = field
  const given = kind === "time" ? toLocal(value) : value
  const [typed, setTyped] = useState({ given, text: given })
  if (typed.given !== given) setTyped({ given, text: given })
  const apply = (): void => {
    if (typed.text === given) return
    onApply(kind === "time" && typed.text ? new Date(typed.text).toISOString().replace(".000", "") : typed.text.trim())
  }
  return (
    <input
      type={kind === "time" ? "datetime-local" : kind === "date" ? "date" : "text"}
      aria-label={label}
      placeholder={hint ?? "Any"}
      value={typed.text}
      spellCheck={false}
      autoCapitalize="off"
      onChange={({ target }) => setTyped({ given, text: target.value })}
      onKeyDown={({ key }) => key === "Enter" && apply()}
      onBlur={apply}
    />
  )
}

/** A view's filters, which live in its address. On a narrow screen all but the first are folded away. */
export const Filters = ({ fields, children }: { fields: ReadonlyArray<Field>; children?: ReactNode }): ReactNode => {
  const { view, query } = useRoute()
  const used = fields.filter(({ name }) => query[name] !== undefined)
  const [isOpen, setOpen] = useState(used.some((field) => field !== fields[0]))
  const firstPage = { ...query, after: undefined }
  const cleared = Object.fromEntries(used.map(({ name }) => [name, undefined]))
  return (
    <search className={isOpen ? "filters open" : "filters"}>
      {fields.map((field) => {
        const { name, label, options, kind } = field
        const apply = (text: string): void => go(view, { ...firstPage, [name]: text })
        if (kind === "hidden" && query[name] === undefined) return null
        return (
          <label key={name} className={kind}>
            <span>{kind === "time" ? `${label} (${zone()})` : label}</span>
            {options ? (
              <Choice label={label} any={field.hint ?? "Any"} options={options} value={query[name]} onChange={apply} />
            ) : (
              <Input field={field} value={query[name]} onApply={apply} />
            )}
          </label>
        )
      })}
      {children}
      {used.length > 0 && (
        <a className="button quiet" href={href(view, { ...firstPage, ...cleared })}>
          Clear
        </a>
      )}
      {fields.length > 1 && (
        <button className="more" aria-label="More filters" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
          <ListFilter />
        </button>
      )}
    </search>
  )
}
