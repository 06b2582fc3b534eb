import { type ReactNode, type RefObject, useEffect, useRef, useState } from "react"
import { type Acting, type Action, type Outcome, type Result } from "../data/Actions.ts"
import type { Tone, Wrapping } from "./Parts.tsx"

/** How long a button must have been in one place before a press can be meant for it. */
const STILL_MILLIS = 600
const WATCH_MILLIS = 100

/** How far down an element is. Scrolling does not change that. */
const placeOf = (element: Element): number => {
  let place = element.getBoundingClientRect().top
  for (let parent = element.parentElement; parent; parent = parent.parentElement) place += parent.scrollTop
  return place
}

/** Whether an element has kept its place for a moment, and a function that looks again now. */
const useStill = (ref: RefObject<HTMLElement | null>, isWatched: boolean): [boolean, () => boolean] => {
  const [isStill, setStill] = useState(false)
  const seen = useRef({ place: Infinity, since: 0 })
  const look = (): boolean => {
    if (!isWatched || !ref.current) return true
    const [place, now] = [placeOf(ref.current), performance.now()]
    if (Math.abs(place - seen.current.place) > 2) seen.current = { place, since: now }
    setStill(now - seen.current.since >= STILL_MILLIS)
    return now - seen.current.since >= STILL_MILLIS
  }
  useEffect(() => {
    if (!isWatched) return undefined
    const timer = setInterval(look, WATCH_MILLIS)
    return () => clearInterval(timer)
  }, [isWatched])
  return [isStill || !isWatched, look]
}

export const Dialog = (props: Wrapping & { title: string; onClose: () => void; onSubmit: () => void }): ReactNode => {
  const dialog = useRef<HTMLDialogElement>(null)
  useEffect(() => {
    const opener = document.activeElement
    dialog.current!.showModal()
    return () => {
      // After Escape the browser has moved the focus already, and the user may be typing elsewhere by now.
      if (opener instanceof HTMLElement && document.activeElement === document.body) opener.focus()
    }
  }, [])
  return (
    <dialog ref={dialog} className="card" aria-label={props.title} onClose={props.onClose}>
      <form onSubmit={(event) => (event.preventDefault(), props.onSubmit())}>
        <h2>{props.title}</h2>
        {props.children}
      </form>
    </dialog>
  )
}

interface ButtonProps extends Wrapping {
  readonly className?: string | undefined
  /** It keeps the focus while it cannot be pressed, which a disabled button would lose. */
  readonly isOff?: boolean | undefined
  /** It cannot be pressed just after it has appeared or moved: that press was meant for what was there before. */
  readonly isGuarded?: boolean | undefined
  /** Without it, the button submits its form. */
  readonly onPress?: () => void
}

export const Button = ({ className, isOff, isGuarded, onPress, children }: ButtonProps): ReactNode => {
  const ref = useRef<HTMLButtonElement>(null)
  const [isStill, look] = useStill(ref, !!isGuarded && !isOff)
  return (
    <button
      ref={ref}
      type={onPress ? "button" : "submit"}
      className={className}
      aria-disabled={isOff || !isStill}
      onKeyDown={(event) => event.repeat && event.key === "Enter" && event.preventDefault()}
      onClick={(event) => (isOff || event.detail > 1 || !look() ? event.preventDefault() : onPress?.())}
    >
      {children}
    </button>
  )
}

/** The last row of a dialog. */
export const Confirm = ({ onClose, ...button }: ButtonProps & { onClose: () => void }): ReactNode => (
  <div className="row end">
    <button type="button" onClick={onClose}>
      Close
    </button>
    <Button className="primary" {...button} />
  </div>
)

/** Runs an action. With a `warning`, it shows that first and asks. */
export const ActionButton = (
  props: Omit<ButtonProps, "onPress"> & { acting: Acting; action: Action; warning?: string | undefined },
): ReactNode => {
  const { acting, action, warning, isOff, ...button } = props
  const [isAsking, setAsking] = useState(false)
  const close = (): void => setAsking(false)
  const run = (): void => (close(), void acting.run(action))
  return (
    <>
      <Button {...button} isOff={isOff || acting.isBusy} onPress={warning ? () => setAsking(true) : run} />
      {isAsking && (
        <Dialog title={`${action.title}?`} onClose={close} onSubmit={run}>
          <p>{warning}</p>
          <Confirm className="primary danger" onClose={close}>
            {button.children}
          </Confirm>
        </Dialog>
      )}
    </>
  )
}

export const outcomeTones: Record<Outcome["state"], Tone> = {
  pending: undefined,
  accepted: "accent",
  done: "good",
  failed: "bad",
  unknown: "warn",
}

/** An action's result, beside its button. */
export const Verdict = ({ of }: { of: Result | undefined }): ReactNode =>
  of &&
  of.state !== "pending" && (
    <span className={`verdict ${outcomeTones[of.state]}`}>
      {of.text} {of.link && <a href={of.link}>Show</a>}
    </span>
  )
