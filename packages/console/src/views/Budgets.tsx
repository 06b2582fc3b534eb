import type { BudgetBalance } from "@evabus/core"
import { Plus, Wallet } from "lucide-react"
import { type ReactNode, useState } from "react"
import { useAction } from "../data/Actions.ts"
import { count, usd } from "../Format.ts"
import { Button, Confirm, Dialog, Verdict } from "../parts/Buttons.tsx"
import { Meter } from "../parts/Charts.tsx"
import { SessionLink } from "../parts/Links.tsx"
import { List } from "../parts/List.tsx"
import { Badge, Empty, Section, When } from "../parts/Parts.tsx"

const NEARLY_SPENT = 0.8

const idOf = ({ by, name, per }: BudgetBalance): string => JSON.stringify([by, name, per])

const nameOf = ({ by, name }: BudgetBalance): string => (by ? (name ?? "Work with no tenant") : "The project")

const Raise = ({ budget, onClose }: { budget: BudgetBalance; onClose: () => void }): ReactNode => {
  const { by, name = "", per = "ever" } = budget
  const [amount, setAmount] = useState("")
  const { run, isBusy, result } = useAction(`raise ${idOf(budget)} ${amount}`)
  const raise = async (): Promise<void> => {
    const outcome = await run({
      title: `Raise a budget by ${usd(Number(amount))}`,
      async work(eva, idempotencyKey) {
        const raised = await eva.budgets.raise({ ...(by && { [by]: name }), per, usd: Number(amount), idempotencyKey })
        return `${nameOf(budget)} now has ${usd(raised.usd)}.`
      },
    })
    if (outcome?.state === "done") onClose()
  }
  return (
    <Dialog title="Raise a budget" onClose={onClose} onSubmit={() => void raise()}>
      <p>
        {nameOf(budget)} has {usd(budget.usd)}. What you add is for the present period, and waiting turns go on at once.
      </p>
      <label>
        US dollars to add
        <input
          type="number"
          min={0}
          step="any"
          required
          value={amount}
          onChange={({ target }) => setAmount(target.value)}
        />
      </label>
      {result?.state !== "done" && <Verdict of={result} />}
      <Confirm isOff={isBusy} onClose={onClose}>
        Raise
      </Confirm>
    </Dialog>
  )
}

const Budget = ({ budget, isGone }: { budget: BudgetBalance; isGone: boolean }): ReactNode => {
  const { by, name, per, usd: limit, spentUsd, raisedUsd, resetsAt, waiting } = budget
  const [isRaising, setRaising] = useState(false)
  const tone = waiting > 0 || spentUsd >= limit ? "bad" : spentUsd >= NEARLY_SPENT * limit ? "warn" : "accent"
  return (
    <li className={`line ${isGone ? "gone" : ""}`}>
      <div className="what">
        <div className="row wraps">
          <strong>{by === "session" && name ? <SessionLink id={name} /> : nameOf(budget)}</strong>
          <span className="faint">{[name && by, per ? `per ${per}` : "in all"].filter(Boolean).join(" · ")}</span>
          {waiting > 0 && <Badge tone="bad">{count(waiting, "turn")} waiting</Badge>}
        </div>
        <Meter label={nameOf(budget)} value={spentUsd} total={limit} tone={tone} />
        <p className="aside">
          {usd(spentUsd)} of {usd(limit)}
          {raisedUsd > 0 && `, raised by ${usd(raisedUsd)}`}
          {resetsAt !== undefined && (
            <>
              {" · "}begins anew <When time={resetsAt} />
            </>
          )}
        </p>
      </div>
      <Button isOff={isGone} onPress={() => setRaising(true)}>
        <Plus /> Raise
      </Button>
      {isRaising && <Raise budget={budget} onClose={() => setRaising(false)} />}
    </li>
  )
}

/** Those of a tenant or an agent, or else all that are in use. */
export const Budgets = ({ tenant, agent }: Record<"tenant" | "agent", string | undefined>): ReactNode => (
  <Section title="Budgets">
    <List
      name={["budgets", tenant, agent]}
      read={async (eva) => ({ items: await eva.budgets.list(tenant ? { tenant } : { agent }) })}
      steadyBy={idOf}
      empty={
        <Empty
          icon={Wallet}
          title={tenant || agent ? `${tenant ?? agent} has no budget of its own` : "No budget is in use"}
        >
          Under <code>budgets</code> in <code>eva.yaml</code>, you can limit what model calls may cost.
        </Empty>
      }
    >
      {(budgets, gone) => (
        <ul className="groups">
          {budgets.map((budget) => (
            <Budget key={idOf(budget)} budget={budget} isGone={gone.has(budget)} />
          ))}
        </ul>
      )}
    </List>
  </Section>
)
