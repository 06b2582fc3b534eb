import { ChevronLeft } from "lucide-react"
import type { KeyboardEvent, ReactNode } from "react"
import { useKeptScroll } from "../data/Kept.ts"
import type { Wrapping } from "./Parts.tsx"
import { STEPS } from "./Rows.tsx"

const move = (event: KeyboardEvent<HTMLElement>): void => {
  const step = STEPS.get(event.key)
  if (step === undefined) return
  event.preventDefault()
  const links = [...event.currentTarget.querySelectorAll<HTMLElement>(":scope > a")]
  links[links.findIndex((link) => link === event.target) + step]?.focus()
}

/** A list beside what is chosen in it. A narrow screen shows one of the two, and `back` leads to the list. */
export const Picker = (props: Wrapping & { label: string; list: ReactNode; back: string | undefined }): ReactNode => (
  <div className={props.back ? "split picking chosen" : "split picking"}>
    <nav ref={useKeptScroll(props.label)} className="card picker" aria-label={props.label} onKeyDown={move}>
      {props.list}
    </nav>
    {props.back && (
      <a className="row back" href={props.back}>
        <ChevronLeft /> All {props.label.toLowerCase()}
      </a>
    )}
    {props.children}
  </div>
)

/** The links of a picker. They are one stop for Tab, and the arrow keys move among them. */
export const Picks = <Item,>(props: {
  items: ReadonlyArray<Item>
  hrefOf: (item: Item) => string
  chosen: Item | undefined
  children: (item: Item) => ReactNode
}): ReactNode =>
  props.items.map((item) => (
    <a
      key={props.hrefOf(item)}
      href={props.hrefOf(item)}
      aria-current={item === props.chosen}
      tabIndex={item === (props.chosen ?? props.items[0]) ? 0 : -1}
    >
      {props.children(item)}
    </a>
  ))
