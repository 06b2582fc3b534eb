import { runQuery, STORE_FILE } from "@evabus/adapter-sqlite"
import { EvaError, invalid, parseFields, parseMillis, type SqlRequest, type SqlResult, TOPICS } from "@evabus/core"
import { join } from "node:path"

const DEFAULT_TIMEOUT_MILLIS = 10_000
/** The WAL cannot be emptied while a query runs. */
const MAX_TIMEOUT_MILLIS = 60_000

/** The part of `text` before its first space, and the rest. */
const head = (text: string): string => `substr(${text}, 1, instr(${text}, ' ') - 1)`
const tail = (text: string): string => `substr(${text}, instr(${text}, ' ') + 1)`

/** The two parts of an `instanceKey`. */
const hasParts = (text: string): string => `substr(${text}, 1, 3) = char(30, 2, 29)`
const keyOf = (text: string): string => `iif(${hasParts(text)}, substr(${text}, instr(${text}, char(31)) + 1), ${text})`
const tenantOf = (text: string): string =>
  `iif(${hasParts(text)}, nullif(substr(${text}, 4, instr(${text}, char(31)) - 4), ''), NULL)`

/** The views in docs/operate/finding.md. They exist only for a query, so tables can change beneath them with no migration. */
const views = {
  events: `SELECT seq, coalesce(id, 'ev_' || base36(time) || '_' || seq) AS id, time, topic, key,
      extra ->> '$[2].tenant' AS tenant, source, correlation AS correlation_id,
      coalesce(extra ->> '$[1]', correlation) AS causation_id, payload
    FROM main.events`,

  // The newest values are in the key-value journal, where a null removes one. With max(), SQLite takes that row's value.
  state: `WITH recent AS MATERIALIZED (
      SELECT entry.value ->> 0 AS id, entry.value ->> 1 AS value, max(position)
      FROM main.journal, json_each(changes) AS part, json_each(part.value, '$[1]') AS entry
      WHERE part.value ->> 0 = 'states' GROUP BY 1)
    SELECT ${head("id")} AS actor, ${keyOf(tail("id"))} AS key, ${tenantOf(tail("id"))} AS tenant,
      CAST(${head("value")} AS INTEGER) AS version, ${tail("value")} AS state
    FROM (SELECT id, value FROM recent WHERE value IS NOT NULL
      UNION ALL SELECT id, value FROM main.states WHERE id NOT IN (SELECT id FROM recent))`,

  // A run that was retried has several ends, or an end and is unfinished again. With max(), the highest rank decides.
  runs: `WITH ended AS (
      SELECT payload ->> 'run' AS id, payload ->> 'seq' AS run, key, payload ->> 'status' AS status, extra,
        payload ->> 'startedAt' AS started_at, time AS ended_at, payload -> 'error' AS error, seq AS rank
      FROM main.events WHERE topic GLOB '${TOPICS.run}*' AND payload ->> 'startedAt' IS NOT NULL),
    unfinished (workflow, run, key, status, ended_at, error, rank) AS (
      SELECT actor, seq, NULL, 'active', NULL, NULL, 1 FROM main.journal_entries GROUP BY actor, seq
      UNION ALL SELECT subscription, seq, key, 'active', NULL, NULL, 2 FROM main.pending
      UNION ALL SELECT subscription, seq, key, 'waiting', NULL, NULL, 3 FROM main.suspended
      UNION ALL SELECT subscription, seq, key, 'failed', time, error, 4 FROM main.dead_letters)
    SELECT id, substr(id, 1, length(id) - length(run) - 1) AS workflow, run AS seq, nullif(key, '') AS key,
      extra ->> '$[2].tenant' AS tenant, status, started_at, ended_at, error
    FROM (SELECT *, max(rank) FROM (
      SELECT * FROM ended
      UNION ALL SELECT workflow || ':' || run, run, coalesce(${keyOf("unfinished.key")}, event.key), status, extra, event.time,
        ended_at, error, rank + (1 << 53)
      FROM unfinished JOIN main.events AS event ON event.seq = run
      WHERE workflow IN (SELECT name FROM main.subscriptions WHERE waits_on_disk)) GROUP BY id)`,

  sessions: `SELECT id, agent, owner, key, tenant, parent, status, turns, tokens, usd, created AS created_at, updated AS updated_at
    FROM main.sessions`,

  // Each call is also in the grains `month` and `all`. What `all` has beyond the tenants' days was spent by deleted tenants.
  usage: `SELECT date(day * 86400, 'unixepoch') AS day, tenant, agent, model, sum(calls * sign) AS calls,
      sum(input * sign) AS input_tokens, sum(output * sign) AS output_tokens, sum(cache_read * sign) AS cache_read_tokens,
      sum(cache_write * sign) AS cache_write_tokens, sum(reasoning * sign) AS reasoning_tokens,
      sum(nanos * sign) / 1e9 AS usd, sum(unpriced * sign) AS unpriced_calls
    FROM (SELECT day, agent, model, calls, input, output, cache_read, cache_write, reasoning, nanos, unpriced,
        iif(grain = 'day' AND sign = 1, tenant, NULL) AS tenant, sign
      FROM main.usage_totals, (SELECT 1 AS sign UNION ALL SELECT -1) WHERE grain = 'day' OR sign = 1 AND grain != 'month')
    GROUP BY 1, 2, 3, 4 HAVING sum(calls * sign) > 0`,

  dead_letters: `SELECT subscription || ':' || seq AS id, subscription AS actor, seq, topic, nullif(${keyOf("letter.key")}, '') AS key,
      extra ->> '$[2].tenant' AS tenant, attempts, letter.time, error ->> 'kind' AS kind, error ->> 'message' AS message, error
    FROM main.dead_letters AS letter LEFT JOIN main.events USING (seq)`,
}

/** Answers an operator's query on the SQLite store in `data`. */
export const querySql = (data: string, request: SqlRequest, signal: AbortSignal): Promise<SqlResult> => {
  const { query, timeout } = parseFields("A query", request, {
    query: (text) => {
      if (typeof text !== "string" || text.trim() === "") throw invalid("query must be the text of one SELECT.")
      return text
    },
    timeout: (value = DEFAULT_TIMEOUT_MILLIS) => parseMillis("timeout", value),
  })
  if (timeout < 1 || timeout > MAX_TIMEOUT_MILLIS) throw invalid("A query's timeout is from 1 ms to 60 seconds.")
  return runQuery({ path: join(data, STORE_FILE), views, query, millis: timeout }, signal)
}

export const notSqlite = (): EvaError =>
  new EvaError({
    kind: "unsupported",
    message: "Only a SQLite file is queried this way. For PostgreSQL, use psql on the schema eva.",
  })
