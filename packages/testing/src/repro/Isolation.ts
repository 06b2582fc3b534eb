import { AsyncLocalStorage } from "node:async_hooks"
import childProcess from "node:child_process"
import dgram from "node:dgram"
import fs from "node:fs"
import { syncBuiltinESMExports } from "node:module"
import net from "node:net"
import { devNull } from "node:os"
// oxlint-disable-next-line no-restricted-imports -- to guard the user's own databases, and not to open one
import { DatabaseSync, StatementSync } from "node:sqlite"

// Keeps code from reaching the network, other programs, files and SQLite databases through Node's own modules.

/** Is told of each try to reach outside. */
export interface Guard {
  /** For a call that needs an answer, and gives the error that it fails with. */
  refuse(what: string): unknown
  /** For a change to a file. It throws to fail the call, which otherwise succeeds with no effect. */
  discard(what: string): void
}

type Method = (this: never, ...args: Array<unknown>) => unknown

const FILE_CHANGES =
  "appendFile chmod chown copyFile cp link mkdir rename rm rmdir symlink truncate unlink utimes writeFile".split(" ")
const WRITE_FLAGS = fs.constants.O_WRONLY | fs.constants.O_RDWR | fs.constants.O_CREAT

/** Follows the code into its timers, so that a library's later retry is stopped too. */
const inherited = new AsyncLocalStorage<Guard>()
/** Covers the callbacks of connections that were opened earlier, which inherit nothing. */
let present: Guard | undefined
let installed: Promise<void> | undefined

/** Has `blocked` take the calls of a method that isolated code makes and that `applies` to. */
const intercept = <Self>(
  owner: object,
  name: string,
  blocked: (guard: Guard, args: Array<unknown>, self: Self, original: Method) => unknown,
  applies = (_args: Array<unknown>, _self: Self): boolean => true,
): void => {
  const original: Method = Reflect.get(owner, name)
  const apply = (target: Method, self: Self, args: Array<unknown>): unknown => {
    const guard = inherited.getStore() ?? present
    return guard && applies(args, self) ? blocked(guard, args, self, target) : Reflect.apply(target, self, args)
  }
  Reflect.set(owner, name, new Proxy(original, { apply }))
}

const refusing =
  (what: string) =>
  (guard: Guard): never => {
    throw guard.refuse(what)
  }

/** Gives the outcome of `work` to the callback that ends `args`. */
const callBack = (args: Array<unknown>, work: () => unknown): void => {
  // Node's own function would refuse a call that has none.
  const callback = args.at(-1) as (error: unknown) => void
  void Promise.resolve()
    .then(work)
    .then(() => callback(null), callback)
}

/** What is written to a file that was opened earlier, such as a log, goes to the null device. */
const divertOpenFiles = async (): Promise<void> => {
  const sink = await fs.promises.open(devNull, "w")
  const isFile = ([fd]: Array<unknown>): boolean => fd !== process.stdout.fd && fd !== process.stderr.fd
  const toSink = (guard: Guard, [, ...rest]: Array<unknown>, _: unknown, original: Method): unknown => {
    guard.discard("a file")
    return Reflect.apply(original, fs, [sink.fd, ...rest])
  }
  for (const name of ["write", "writeSync", "writev", "writevSync"]) intercept(fs, name, toSink, isFile)
  for (const name of ["appendFile", "write", "writeFile", "writev"])
    intercept(Object.getPrototypeOf(sink), name, async (guard, args, _, original) => {
      guard.discard("a file")
      return Reflect.apply(original, sink, args)
    })
}

/** A statement does not name its database, so only one that is known to be in memory may run. */
const refuseDatabases = (): void => {
  const inMemory = new WeakSet<StatementSync>()
  const isFile = (_: unknown, database: DatabaseSync): boolean => database.location() !== null
  const apply = (prepare: Method, database: DatabaseSync, args: Array<unknown>): StatementSync => {
    const statement: StatementSync = Reflect.apply(prepare, database, args)
    if (!isFile(args, database)) inMemory.add(statement)
    return statement
  }
  Reflect.set(
    DatabaseSync.prototype,
    "prepare",
    new Proxy(Reflect.get(DatabaseSync.prototype as object, "prepare"), { apply }),
  )
  for (const name of ["exec", "prepare"]) intercept(DatabaseSync.prototype, name, refusing("a database"), isFile)
  for (const name of ["all", "get", "iterate", "run"])
    intercept<StatementSync>(
      StatementSync.prototype,
      name,
      refusing("a database"),
      (_, statement) => !inMemory.has(statement),
    )
}

const install = async (): Promise<void> => {
  await divertOpenFiles()
  refuseDatabases()
  // A socket reports its failure as an event, and libraries expect no throw.
  const drop = (guard: Guard, socket: net.Socket): void => {
    const error = guard.refuse("the network")
    process.nextTick(() => socket.destroy(error instanceof Error ? error : new Error(String(error))))
  }
  intercept<net.Socket>(net.Socket.prototype, "connect", (guard, _, socket) => {
    drop(guard, socket)
    return Object.assign(socket, { connecting: true })
  })
  const isConnection = (_: unknown, socket: net.Socket): boolean =>
    socket !== process.stdout && socket !== process.stderr && !socket.connecting
  for (const name of ["_write", "_writev"])
    intercept<net.Socket>(net.Socket.prototype, name, (guard, _, socket) => drop(guard, socket), isConnection)
  intercept(dgram.Socket.prototype, "send", refusing("the network"))

  intercept(childProcess.ChildProcess.prototype, "spawn", refusing("another program"))
  for (const name of ["spawnSync", "execSync", "execFileSync"])
    intercept(childProcess, name, refusing("another program"))

  for (const name of FILE_CHANGES) {
    intercept(fs, `${name}Sync`, (guard) => guard.discard("a file"))
    intercept(fs, name, (guard, args) => callBack(args, () => guard.discard("a file")))
    intercept(fs.promises, name, async (guard) => guard.discard("a file"))
  }
  const isForWriting = ([, flags]: Array<unknown>): boolean =>
    typeof flags === "number" ? (flags & WRITE_FLAGS) !== 0 : typeof flags === "string" && /[wa+]/u.test(flags)
  intercept(fs, "openSync", refusing("a file"), isForWriting)
  intercept(fs, "open", (guard, args) => callBack(args, () => refusing("a file")(guard)), isForWriting)
  intercept(fs.promises, "open", async (guard) => refusing("a file")(guard), isForWriting)
  syncBuiltinESMExports()
}

/** Must come before the code loads and its runtime starts. It changes nothing outside `isolated`. */
export const prepareIsolation = (): Promise<void> => (installed ??= install())

/** Runs `work` isolated, one at a time. So is all else in the process meanwhile, and what `work` leaves running afterwards. */
export const isolated = async <A>(guard: Guard, work: () => Promise<A>): Promise<A> => {
  present = guard
  try {
    return await inherited.run(guard, work)
  } finally {
    present = undefined
  }
}
