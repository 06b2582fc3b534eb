import type { Database, Migrations, Value } from "@evabus/eventbus"

type Statement = readonly [sql: string, ...parameters: Array<Value>]

/** All of memory's SQL that belongs to one database. The index follows the column `notes.terms`: words between spaces. */
interface FullText {
  readonly migrations: Migrations
  /** Counts the notes that hold `term`, up to `limit`. */
  countMatches(this: void, term: string, limit: number): Statement
  /** Selects `n` and `score` for the newest `limit` notes that hold any of `terms`. The lowest score is the best. */
  scoreMatches(this: void, terms: ReadonlyArray<string>, limit: number): Statement
}

const anyOf = (terms: ReadonlyArray<string>): string => terms.map((term) => `"${term}"`).join(" OR ")

const ADD_TERMS = "INSERT INTO note_terms (rowid, terms) VALUES (new.n, new.terms)"
const REMOVE_TERMS = "INSERT INTO note_terms (note_terms, rowid, terms) VALUES ('delete', old.n, old.terms)"

const sqlite: FullText = {
  migrations: {
    // With `secure-delete`, a note's words leave the index with it. `contentless_delete` would only mark them as deleted.
    3: [
      "DROP TRIGGER IF EXISTS note_added",
      "DROP TRIGGER IF EXISTS note_removed",
      "DROP TABLE IF EXISTS note_terms",
      "CREATE VIRTUAL TABLE note_terms USING fts5(terms, content='', tokenize='porter ascii')",
      "CREATE VIRTUAL TABLE note_vocabulary USING fts5vocab(note_terms, instance)",
      "INSERT INTO note_terms (note_terms, rank) VALUES ('secure-delete', 1)",
      "INSERT INTO note_terms (rowid, terms) SELECT n, terms FROM notes",
      `CREATE TRIGGER note_added AFTER INSERT ON notes BEGIN ${ADD_TERMS}; END`,
      `CREATE TRIGGER note_removed AFTER DELETE ON notes BEGIN ${REMOVE_TERMS}; END`,
      `CREATE TRIGGER note_changed AFTER UPDATE ON notes WHEN old.terms != new.terms
       BEGIN ${REMOVE_TERMS}; ${ADD_TERMS}; END`,
    ],
  },
  countMatches: (term, limit) => [
    "SELECT count(*) FROM (SELECT 1 FROM note_terms WHERE note_terms MATCH ? LIMIT ?)",
    anyOf([term]),
    limit,
  ],
  scoreMatches: (terms, limit) => [
    "SELECT rowid AS n, bm25(note_terms) AS score FROM note_terms WHERE note_terms MATCH ? ORDER BY rowid DESC LIMIT ?",
    anyOf(terms),
    limit,
  ],
}

// Not tsvector, whose parser would split the terms again and whose ranking ignores how rare a word is.
const postgres: FullText = {
  migrations: {
    1: [
      `CREATE FUNCTION note_stems(terms text) RETURNS text[] IMMUTABLE LANGUAGE sql RETURN ARRAY(
       SELECT left((ts_lexize('english_stem', term))[1], 200) FROM unnest(string_to_array(terms, ' ')) AS term)`,
      "ALTER TABLE notes ADD stems text[] GENERATED ALWAYS AS (note_stems(terms)) STORED",
      "CREATE INDEX notes_by_stem ON notes USING gin (stems)",
    ],
  },
  countMatches: (term, limit) => [
    "SELECT count(*) FROM (SELECT 1 FROM notes WHERE stems && note_stems(?) LIMIT ?) AS holders",
    term,
    limit,
  ],
  // BM25 among the notes that match. Adding 0 keeps the planner from walking all notes by number.
  scoreMatches: (terms, limit) => [
    `SELECT n, -sum(ln(1 + 1000.0 / holders) * uses / (uses + 0.3 + 0.9 * size / usual)) AS score FROM (
       SELECT n, cardinality(array_positions(stems, stem)) AS uses, cardinality(stems) AS size,
         count(*) OVER (PARTITION BY stem) AS holders, avg(cardinality(stems)) OVER () AS usual
       FROM (SELECT n, stems FROM notes WHERE stems && note_stems(?) ORDER BY n + 0 DESC LIMIT ?) AS newest
       JOIN unnest(note_stems(?)) AS stem ON stem = ANY (stems)) AS hits GROUP BY n`,
    terms.join(" "),
    limit,
    terms.join(" "),
  ],
}

export const fullText: Readonly<Record<Database["Service"]["dialect"], FullText>> = { sqlite, postgres }
