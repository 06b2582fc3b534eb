import { type EvaError, EventId, type Receipt } from "@evabus/core"
import { type Draft, holdIdForSender, type Log, releaseId, retryStorage, type Write, writing } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { schedules } from "../Tables.ts"
import { MaxSleepMillis } from "./Executor.ts"
import { nextRun, payloadOf, type Schedule } from "./Schedule.ts"

/** A run that is later than this, though the process was up, was missed in a sleep of the machine. */
const MAX_LATENESS_MILLIS = 60_000
const MAX_RUNS_PER_COMMIT = 512

const timetableOf = ({ expression, timeZone }: Schedule): string => `${expression} ${timeZone}`

const runOf = (schedule: Schedule, instant: number): Draft => ({
  id: EventId.parse(`${schedule.name}:${instant}`),
  topic: schedule.topic,
  key: schedule.key,
  target: schedule.target,
  json: payloadOf(schedule, instant),
  source: `schedule:${schedule.name}`,
  hops: 0,
})

/** Fires a schedule once, now. The event has no instant's ID, so the run that is due still fires. A known `id` fires nothing. */
export const runNow = (
  log: Log,
  schedule: Schedule,
  now: number,
  id: EventId | undefined,
): Effect.Effect<Receipt, EvaError> =>
  Effect.map(
    log.commit((commit) => commit.publish({ ...runOf(schedule, now), id })),
    ([receipt]) => receipt!,
  )

/** The instants from `first` to `now` that the catch-up policy would look at. */
const dueRuns = (schedule: Schedule, first: number, now: number): Array<number> => {
  const runs = [first]
  if (schedule.catchUp !== "all") {
    const missedSeveral = nextRun(schedule, first) <= now
    return missedSeveral ? [schedule.cron.prev(now - (now % 1000) + 1000)] : runs
  }
  for (
    let run = nextRun(schedule, first);
    run <= now && runs.length < MAX_RUNS_PER_COMMIT;
    run = nextRun(schedule, run)
  ) {
    runs.push(run)
  }
  return runs
}

/**
 * The writes for a schedule whose last run lies in the future. If the clock had jumped ahead, the instants that it
 * skipped were caught up with early. Their IDs are freed, so that they fire when they really come. An instant that
 * fired on time keeps its ID, so a clock that is wrongly behind repeats no run.
 */
const rewind = Effect.fnUntraced(function* (log: Log, name: string, now: number) {
  yield* Effect.logWarning(`The schedule ${name} last fired at a later time than the clock shows. It goes on from now.`)
  const source = `schedule:${name}`
  const sql = "SELECT seq, id, time FROM events WHERE source = ? AND time > ? AND id IS NOT NULL"
  const runs = yield* retryStorage(log.database.rows<[number, string, number]>(sql, [source, now]))
  return runs.flatMap(([seq, id, time]) => {
    const instant = Number(id.slice(name.length + 1))
    return instant > now && time - instant > MAX_LATENESS_MILLIS
      ? [releaseId(id), holdIdForSender({ seq, id, source })]
      : []
  })
})

/** Reads where the schedule left off, and returns the loop that fires it. A new or changed schedule starts from now. */
export const resumeSchedule = Effect.fnUntraced(function* (
  log: Log,
  now: () => number,
  schedule: Schedule,
): Effect.fn.Return<Effect.Effect<never, EvaError>, EvaError> {
  const { name } = schedule
  const timetable = timetableOf(schedule)
  let started = now()
  const sql = "SELECT fired, reached FROM schedules WHERE name = ? AND cron = ?"
  const [stored] = yield* log.database.rows<[number, number]>(sql, [name, timetable])
  let fired = stored?.[0] ?? started
  let reached = stored?.[1] ?? 0
  const progress = (): Write => schedules.put([name], [timetable, fired, reached])
  if (!stored) log.writer.record(writing(progress()))
  const maxSleepMillis = yield* MaxSleepMillis

  return Effect.forever(
    Effect.gen(function* () {
      // A clock that is set back by a little only delays the next run, and repeats none.
      if (fired > now() + MAX_LATENESS_MILLIS) {
        reached = Math.max(reached, fired)
        fired = started = now()
        yield* log.commit(writing([...(yield* rewind(log, name, fired)), progress()]))
      }
      // A clock that was behind has been put right, and what had fired before needs no catching up with.
      if (fired < reached && now() >= reached && now() - nextRun(schedule, fired) > MAX_LATENESS_MILLIS) fired = reached
      const first = nextRun(schedule, fired)
      if (now() < first) return yield* Effect.sleep(Math.min(first - now(), maxSleepMillis))
      const runs = dueRuns(schedule, first, now())
      const missed = (run: number): boolean => run < started || now() - run > MAX_LATENESS_MILLIS
      const events = runs
        .filter((run) => schedule.catchUp !== "none" || !missed(run))
        .map((run) => runOf(schedule, run))
      fired = runs.at(-1)!
      return yield* log.commit((commit) => {
        commit.publish(events)
        commit.write(progress())
      })
    }),
  )
})

/** The names of the schedules in `all` that have missed a run, and will catch up with it. */
export const overdueSchedules = (
  log: Log,
  all: ReadonlyArray<Schedule>,
  now: number,
): Effect.Effect<Array<string>, EvaError> =>
  Effect.map(log.database.rows<[string, string, number]>("SELECT name, cron, fired FROM schedules"), (rows) => {
    const fired = (each: Schedule): number =>
      rows.find(([name, cron]) => name === each.name && cron === timetableOf(each))?.[2] ?? now
    return all.filter((each) => each.catchUp !== "none" && nextRun(each, fired(each)) <= now).map(({ name }) => name)
  })
