import { byOwner, describeWaitingFor, HELD_NOTICE, ownerOf, renameNotice, type Status } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { count, labels, table } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { show } from "../../Output.ts"

const describeNodes = ({ nodes, unplaced = [] }: Pick<Status, "nodes" | "unplaced">): Array<string> => {
  if (!nodes) return []
  const rows = nodes.map(({ address, answering, partitions }) => [
    address,
    answering ? "up" : "silent",
    partitions.join(" "),
  ])
  const waiting = `No node has ${count(unplaced.length, "partition")} (${unplaced.join(" ")}). Their work waits, and is not counted above.`
  return ["", ...table([["NODE", "STATE", "PARTITIONS"], ...rows]), ...(unplaced.length > 0 ? ["", waiting] : [])]
}

const describeSlow = (subscriptions: Status["subscriptions"]): Array<string> => {
  const rows = subscriptions.flatMap(({ name, slow = [] }) =>
    slow.map(({ seq, key, tenant, millis }) => [
      ownerOf(name),
      [JSON.stringify(key), ...labels({ tenant })].join("  "),
      seq,
      count(Math.floor(millis / 1000), "second"),
    ]),
  )
  return rows.length > 0 ? ["", ...table([["STILL RUNNING", "KEY", "SEQ", "FOR"], ...rows])] : []
}

const describeWaits = (subscriptions: Status["subscriptions"]): Array<string> => {
  const rows = byOwner(subscriptions).flatMap(({ name, waitingFor }) =>
    waitingFor ? [[name, describeWaitingFor(waitingFor)]] : [],
  )
  return rows.length === 0 ? [] : ["", ...table([["SUBSCRIPTION", "EVENTS WAITING FOR"], ...rows])]
}

const describe = ({ head, timers, subscriptions, held, ...cluster }: Status): Array<string> => [
  ...(held ? [HELD_NOTICE, ""] : []),
  `The log is at seq ${head}, with ${count(timers, "timer")} waiting.`,
  "",
  ...table([
    ["SUBSCRIPTION", "STATE", "BACKLOG", "RUNNING", "WAITING", "BLOCKED KEYS", "DEAD", "ON"],
    ...byOwner(subscriptions).map(
      ({ name, isAgent, state, backlog, running, waiting, blockedKeys, deadLetters, patterns }) => [
        isAgent ? `${name} (agent)` : waiting === undefined ? name : `${name} (workflow)`,
        held && state === "active" ? "held" : state,
        backlog,
        running,
        waiting ?? "-",
        blockedKeys,
        deadLetters,
        patterns.join(", "),
      ],
    ),
  ]),
  ...describeWaits(subscriptions),
  ...subscriptions.flatMap(({ name, renamedFrom }) => (renamedFrom ? ["", renameNotice(name, renamedFrom)] : [])),
  ...describeSlow(subscriptions),
  ...describeNodes(cluster),
]

export const run = ({ dir, json }: Shared): Promise<void> =>
  withDaemon(dir, async (eva) => show(json, await eva.status(), describe))
