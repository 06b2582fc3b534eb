import { existsSync } from "node:fs"
import { resolve } from "node:path"
import { EvaError } from "@evabus/core"
import * as Argument from "effect/cli/Argument"
import * as Command from "effect/cli/Command"
import * as Flag from "effect/cli/Flag"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import type { Shared } from "../Input.ts"
import { useProxy } from "../Proxy.ts"

export const optional = <A>(flag: Flag.Flag<A>, description: string): Flag.Flag<A | undefined> =>
  flag.pipe(Flag.withDescription(description), Flag.optional, Flag.map(Option.getOrUndefined))

export const text = (name: string, description: string): Flag.Flag<string | undefined> =>
  optional(Flag.String(name), description)

export const toggle = (name: string, description: string): Flag.Flag<boolean> =>
  Flag.Boolean(name).pipe(Flag.withDescription(description), Flag.withDefault(false))

export const repeated = (name: string, description: string): Flag.Flag<ReadonlyArray<string>> =>
  Flag.String(name).pipe(Flag.withDescription(`${description}; may be repeated`), Flag.atLeast(0))

export const onlyTenant = text("tenant", "Only this tenant's")

/** The flags of a list that comes in pages. */
export const page = {
  limit: optional(Flag.Int("limit"), "How many to print: 100 unless given, 1000 at most"),
  after: text("after", "Go on from where the page before ended"),
}

export const period = {
  since: text("since", 'A time such as 2030-01-31T09:00Z, or an age such as "2 hours"'),
  until: text("until", "A time or an age"),
}

/** The flags of a command that may act on all that a filter matches. */
export const inBulk = {
  all: toggle("all", "All that the other flags match"),
  dryRun: toggle("dry-run", "With --all: only count them"),
  detach: toggle("detach", 'With --all: do not wait; "eva bulk" shows the progress'),
}

export const operand = (name: string, description: string): Argument.Argument<string> =>
  Argument.String(name).pipe(Argument.withDescription(description))

export const optionalOperand = (name: string, description: string): Argument.Argument<string | undefined> =>
  operand(name, description).pipe(Argument.optional, Argument.map(Option.getOrUndefined))

export const root = Command.make("eva").pipe(
  Command.withDescription("Run AI agents and plain code as durable actors on a topic bus"),
  Command.withSharedFlags({
    json: toggle("json", "Print JSON, one value a line"),
    dir: Flag.String("dir").pipe(
      Flag.withAlias("C"),
      Flag.withDescription("The project's folder, if not the current one"),
      Flag.filter(
        (path) => existsSync(`${path}/`),
        () => "a folder that exists",
      ),
      Flag.map((path) => resolve(path)),
      Flag.optional,
      Flag.map(Option.getOrElse(() => process.cwd())),
    ),
  }),
)

/** Gives a command its code: the export `name` of a module that is loaded only when that command runs. */
export const lazily: <Input, Export extends string = "run">(
  load: () => Promise<Record<NoInfer<Export>, (input: NoInfer<Input> & Shared) => Promise<void>>>,
  name?: Export,
) => <Name extends string>(
  command: Command.Command<Name, Input>,
) => Command.Command<Name, Input, {}, EvaError, Command.CommandContext<"eva">> = (load, name) => (command) =>
  Command.withHandler(command, (input) =>
    Effect.flatMap(root, (shared) =>
      Effect.tryPromise({
        try: async () => {
          await useProxy(shared.dir)
          return Reflect.get(await load(), name ?? "run")({ ...input, ...shared })
        },
        catch: EvaError.from,
      }),
    ),
  )
