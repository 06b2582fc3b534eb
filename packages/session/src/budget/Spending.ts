import { actOnce, Generation } from "@evabus/agent-runtime"
import {
  asGiven,
  attempt,
  type BudgetBalance,
  type BudgetSubject,
  EvaError,
  ifGiven,
  invalid,
  notFound,
  parseFields,
  parseTopic,
  quote,
  type RaiseRequest,
  toNanos,
  TOPICS,
  toUsd,
  type UsageQuery,
  type UsageReport,
} from "@evabus/core"
import { EventLog, RUNTIME } from "@evabus/eventbus"
import { Executor, type Subscriptions } from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { type StoredOpenings, WaitingTurns } from "../run/WaitingTurns.ts"
import { type Account, ACCOUNT_LINES, accountOfLine, Balances, findAccount, leftOf, lineOf } from "./Accounts.ts"
import { Ledger } from "./Ledger.ts"
import { MAX_USD } from "./Prices.ts"
import { type BudgetRule, EVER, parsePeriod, parseUsd } from "./Rules.ts"
import { subjectOf } from "./Tables.ts"
import { reportUsage } from "./UsageTotals.ts"

const MAX_LISTED = 1000
const MAX_NAME_CHARACTERS = 1024
const RAISED_TOPIC = parseTopic(`${TOPICS.budget}raised`)

const parseName = (name: string): string => {
  if (typeof name === "string" && name.length <= MAX_NAME_CHARACTERS) return name
  throw invalid(
    `The name of a tenant, an agent or a session must be text, of at most ${MAX_NAME_CHARACTERS} characters.`,
  )
}
const subjectParsers = { tenant: ifGiven(parseName), agent: ifGiven(parseName), session: ifGiven(parseName) }

const named = (subject: BudgetSubject): { readonly by: BudgetRule["by"]; readonly name?: string | undefined } => {
  const [by, other] = (["tenant", "agent", "session"] as const).filter((field) => subject[field] !== undefined)
  if (other) throw invalid(`A budget is by ${by} or by ${other}, so name only one of them.`)
  return { by, name: by && subject[by] }
}

const make = Effect.fnUntraced(function* (rules: ReadonlyArray<BudgetRule>, agents: ReadonlyArray<string>) {
  const [log, executor, generation] = yield* Effect.all([EventLog, Executor, Generation])
  const [{ database, writer }, { now }] = [log, executor]
  const [ledger, waitingTurns] = [yield* Ledger.shared, yield* WaitingTurns.shared]

  const openings: StoredOpenings = (line) => {
    if (!generation.isCurrent() || !line.startsWith(ACCOUNT_LINES)) return undefined
    const account = accountOfLine(rules, line)
    if (!account) return Effect.succeed({ room: Number.MAX_SAFE_INTEGER })
    return Effect.map(Balances.read(database, [account]), (balances) => {
      const balance = balances.at(account, now())
      return { room: leftOf(account, balance), changesAt: account.rule.periodAt(balance.period).end }
    })
  }
  waitingTurns.stored.add(openings)
  yield* Effect.addFinalizer(() => Effect.sync(() => waitingTurns.stored.delete(openings)))
  if (generation.isCurrent()) yield* Effect.forkScoped(Effect.ignore(waitingTurns.reconsider()))

  const show = Effect.fnUntraced(function* (accounts: ReadonlyArray<Account>) {
    const balances = yield* Balances.read(database, accounts)
    const shown: Array<BudgetBalance> = []
    for (const account of accounts) {
      const [{ by, per, nanos }, { period, spent, raised }] = [account.rule, balances.at(account, now())]
      const [name, { end }] = [account.subject.slice(subjectOf(by).length), account.rule.periodAt(period)]
      const [row] = yield* database.rows<[number]>("SELECT count(*) FROM waiting_turns WHERE line = ?", [
        lineOf(account),
      ])
      shown.push({
        ...(by && { by }),
        ...(name !== "" && { name }),
        ...(end !== undefined && { per, resetsAt: end }),
        usd: toUsd(nanos + raised),
        raisedUsd: toUsd(raised),
        spentUsd: toUsd(spent),
        waiting: row![0],
      })
    }
    return shown
  })

  /** The accounts that turns wait for, the project's, and then those that have spent the most in their period. */
  const inUse = Effect.gen(function* () {
    const lines = yield* database.rows<[string]>(
      `SELECT DISTINCT line FROM waiting_turns WHERE line LIKE ? ORDER BY line LIMIT ${MAX_LISTED}`,
      [`${ACCOUNT_LINES}%`],
    )
    const found = lines.flatMap(([line]) => accountOfLine(rules, line) ?? [])
    for (const rule of rules) if (!rule.by) found.push({ rule, subject: subjectOf(undefined) })
    for (const { by, per, periodAt } of rules) {
      // "!" sorts just after the space that comes before a name.
      const rows = yield* database.rows<[string]>(
        `SELECT subject FROM budget_accounts WHERE subject >= ? AND subject < ? AND per = ? AND period >= ?
         ORDER BY spent DESC, subject LIMIT ${MAX_LISTED}`,
        [subjectOf(by), `${subjectOf(by).trim()}!`, per, periodAt(now()).start],
      )
      found.push(...rows.flatMap(([subject]) => findAccount(rules, per, subject) ?? []))
    }
    return [...new Map(found.map((account) => [lineOf(account), account])).values()].slice(0, MAX_LISTED)
  })

  /** The accounts of one subject. A name that is mistyped must not look like a raise that has worked. */
  const accountsOf = Effect.fnUntraced(function* ({ by, name = "" }: ReturnType<typeof named>) {
    if (by === "agent" && !agents.includes(name))
      return yield* notFound(`There is no agent ${quote(name)}. A subagent spends the budget of the agent above it.`)
    if (by === "session") {
      const rows = yield* database.rows("SELECT 1 FROM sessions WHERE id = ? AND parent IS NULL", [name])
      if (rows.length === 0)
        return yield* notFound(
          `There is no session ${quote(name)}. A subagent spends the budget of the session above it.`,
        )
    }
    return rules.filter((rule) => rule.by === by).map((rule) => ({ rule, subject: subjectOf(by, name) }))
  })

  const raise = Effect.fnUntraced(function* (request: RaiseRequest) {
    const { nanos, per, subject } = yield* attempt(() => {
      const fields = parseFields("A raise", request, {
        ...subjectParsers,
        usd: parseUsd,
        per: asGiven<RaiseRequest["per"]>,
        idempotencyKey: asGiven,
      })
      if (fields.usd === 0) throw invalid("usd must be above 0.")
      const period = fields.per === undefined || fields.per === EVER ? fields.per : parsePeriod(fields.per).per
      return { nanos: fields.usd, per: period, subject: named(fields) }
    })
    const what = subject.by ? `by ${subject.by}` : "for the whole project"
    const matches = (yield* accountsOf(subject)).filter(({ rule }) => per === undefined || rule.per === per)
    const [account, other] = matches
    if (!account) return yield* notFound(`There is no budget ${what}${per ? ` with per ${quote(per)}` : ""}.`)
    if (other)
      return yield* invalid(
        `There are several budgets ${what}. Give per: ${matches.map(({ rule }) => quote(rule.per)).join(" or ")}.`,
      )
    const { idempotencyKey, ...asked } = request
    const action = { kind: "raise", request: asked, idempotencyKey, tenant: request.tenant || undefined }
    yield* actOnce<null>(
      log,
      executor,
      action,
      Effect.fnUntraced(function* (record) {
        const before = (yield* Balances.read(database, [account])).at(account, now())
        if (before.raised + nanos > toNanos(MAX_USD))
          return yield* invalid(`A budget can be raised by at most ${MAX_USD} US dollars in a period.`)
        if (writer.refusal) return yield* writer.refusal

        const json = JSON.stringify({ ...subject, per: account.rule.per, usd: toUsd(nanos) })
        const event = { topic: RAISED_TOPIC, json, source: RUNTIME, hops: 0, tenant: request.tenant || undefined }
        const apply = (balances: Balances): undefined => {
          const balance = balances.at(account, now())
          balances.set(account, { ...balance, raised: balance.raised + nanos })
        }
        const committed = ledger.commit({ accounts: [account], apply }, (commit) =>
          commit.publish([event, ...record(null)]),
        )
        waitingTurns.look(lineOf(account))
        yield* Effect.tryPromise({ try: () => committed, catch: EvaError.from })
        return null
      }),
    )
    return (yield* show([account]))[0]!
  })

  return Spending.of({
    usage: (query) => Effect.suspend(() => reportUsage(database, now(), query)),
    budgets: (query) =>
      attempt(() => named(parseFields("A query of budgets", query, subjectParsers))).pipe(
        Effect.flatMap((subject) => (subject.by ? accountsOf(subject) : inUse)),
        Effect.flatMap(show),
      ),
    raise,
  })
})

/** What the operator can see and do about the cost of model calls. Each operation checks its own arguments. */
export class Spending extends Context.Service<
  Spending,
  {
    usage(query: UsageQuery): Effect.Effect<UsageReport, EvaError>
    budgets(subject: BudgetSubject): Effect.Effect<ReadonlyArray<BudgetBalance>, EvaError>
    raise(request: RaiseRequest): Effect.Effect<BudgetBalance, EvaError>
  }
>()("evabus/Spending") {
  /** `agents` names those that are no subagents. */
  static layer(
    rules: ReadonlyArray<BudgetRule>,
    agents: ReadonlyArray<string>,
  ): Layer.Layer<Spending, EvaError, EventLog | Executor | Generation | Subscriptions> {
    return Layer.effect(Spending, make(rules, agents))
  }
}
