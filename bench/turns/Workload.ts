import assert from "node:assert/strict"
import { mkdirSync } from "node:fs"
import { join } from "node:path"
import type { Job } from "../harness/Job.ts"
import { inParallel, median, millisOf } from "../harness/Measure.ts"
import { storedBytes } from "./Disk.ts"
import { answer, question } from "./Script.ts"

const SESSIONS_AT_ONCE = 16
const TURNS_PER_SESSION = 5
/** One turn's time is noise, so the late turn is the median of it and this many on either side. */
const NEIGHBOUR_TURNS = 4

const FULL = { warmUpSessions: 128, aloneSessions: 30, togetherSessions: 128, diskSessions: 16, lateTurn: 100 }
const QUICK = { warmUpSessions: 1, aloneSessions: 1, togetherSessions: 2, diskSessions: 2, lateTurn: 8 }

/** Sends a message, waits for the turn's end, and gives the text that was streamed. */
export type Send = (message: string) => Promise<string>

export interface Agent extends AsyncDisposable {
  newSession(): Send | Promise<Send>
}

/** Opens the agent, on a store that it keeps in `dir`. */
export type Open = (dir: string) => Agent | Promise<Agent>

/** Holds one session, and gives each turn's milliseconds. */
const converse = async (agent: Agent, turns = TURNS_PER_SESSION): Promise<Array<number>> => {
  const send = await agent.newSession()
  const times: Array<number> = []
  for (let turn = 1; turn <= turns; turn++) {
    times.push(await millisOf(async () => assert.equal(await send(question(turn)), answer)))
  }
  return times
}

const converseTogether = (agent: Agent, sessions: number): Promise<void> =>
  inParallel(SESSIONS_AT_ONCE, sessions, () => converse(agent))

const measureSpeed = async (job: Job, open: Open, sizes: typeof FULL): Promise<void> => {
  const dir = join(job.dir, "speed")
  mkdirSync(dir)
  await using agent = await open(dir)
  await converseTogether(agent, sizes.warmUpSessions)

  const millis = await millisOf(() => converseTogether(agent, sizes.togetherSessions))
  job.record("turnsPerSecond", (sizes.togetherSessions * TURNS_PER_SESSION) / (millis / 1000))

  const alone: Array<number> = []
  await inParallel(1, sizes.aloneSessions, async () => alone.push(...(await converse(agent))))
  job.record("aloneMillis", median(alone))

  const long = await converse(agent, sizes.lateTurn + NEIGHBOUR_TURNS)
  job.record("lateTurnMillis", median(long.slice(-2 * NEIGHBOUR_TURNS - 1)))
}

/** Measures growth, so that a store's empty tables do not count. */
const measureDisk = async (job: Job, open: Open, sizes: typeof FULL): Promise<void> => {
  const dir = join(job.dir, "disk")
  mkdirSync(dir)
  const bytesAfter = async (sessions: number): Promise<number> => {
    {
      await using agent = await open(dir)
      await converseTogether(agent, sessions)
    }
    return storedBytes(dir)
  }
  const before = await bytesAfter(1)
  const after = await bytesAfter(sizes.diskSessions)
  job.record("kilobytesPerTurn", (after - before) / 1000 / (sizes.diskSessions * TURNS_PER_SESSION))
}

export const measure = async (job: Job, open: Open): Promise<void> => {
  const sizes = job.quick ? QUICK : FULL
  await measureSpeed(job, open, sizes)
  await measureDisk(job, open, sizes)
}
