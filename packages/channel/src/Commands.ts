import {
  type ActorContext,
  type AnySchema,
  expectFunction,
  type FindingsAt,
  members,
  type OutputOf,
  type Shape,
  toShape,
} from "@evabus/agent-runtime"
import { asGiven, EvaError, ifGiven, invalid, parseFields, quote } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import type { ChannelArgs } from "./Channel.ts"
import { parseWords, usageOf } from "./CommandArguments.ts"

/** `principal` is whoever typed the command, and `from(address)` is the session that they typed it in. */
export interface CommandContext extends ChannelArgs<unknown>, Pick<ActorContext, "log"> {
  readonly address: string
}

export interface CommandOptions<Input> {
  /** For `/help`. */
  readonly description: string
  /** An object's schema. Each field takes one word or a quoted phrase, in order, and the last takes the rest. */
  readonly args?: AnySchema | undefined
  /** The speaker needs one of these. Without it, anyone who may talk to the agent may run the command. */
  readonly roles?: ReadonlyArray<string> | undefined
  /** What it returns is the reply. Neither the command nor the reply joins the conversation. */
  run(this: void, args: Input, ctx: CommandContext): string | void | Promise<string | void>
}

export interface Command extends CommandOptions<never> {
  readonly _tag: "Command"
}

/** Plain code that a message such as `/deploy web 3` runs, in place of a turn. */
export const defineCommand = <Args extends AnySchema | undefined = undefined>(
  options: CommandOptions<Args extends undefined ? object : OutputOf<Args>> & { readonly args?: Args },
): Command => ({ ...options, _tag: "Command" })

interface CheckedCommand extends Omit<CommandOptions<never>, "args"> {
  readonly args?: Shape | undefined
}

/** An agent's own commands, by name. */
export type Commands = ReadonlyMap<string, CheckedCommand>

const parseCommand = (command: Command, name: string): CheckedCommand => {
  if (!/^[a-z\d][a-z\d_-]{0,63}$/u.test(name))
    throw invalid(`The command name ${quote(name)} must be 1 to 64 of a-z, 0-9, "_" and "-".`)
  if (!Predicate.isTagged(command, "Command"))
    throw invalid("This is not a command. Make one with defineCommand({ description, run }).")
  const { args } = parseFields("A command", command, {
    _tag: asGiven,
    description(text) {
      if (typeof text !== "string" || text === "") throw invalid("description must say what the command does.")
    },
    args: ifGiven((schema: AnySchema) => {
      const shape = toShape(schema)
      if (shape.jsonSchema()["type"] !== "object") throw invalid("args must describe an object.")
      return shape
    }),
    roles: ifGiven((roles: ReadonlyArray<string>) => {
      if (!Array.isArray(roles) || roles.length === 0 || !roles.every(Predicate.isString))
        throw invalid(`roles must be a list such as ["admin"].`)
    }),
    run: (run) => expectFunction("run", run, true),
  })
  return { ...command, args }
}

export const parseCommands = (commands: Readonly<Record<string, Command>> | undefined, at: FindingsAt): Commands =>
  new Map(members(at, "commands", commands, parseCommand))

const NO_SESSION = "There is no conversation here yet."

const BUILT_IN: Readonly<Record<string, CheckedCommand>> = {
  new: {
    description: "Start a new conversation.",
    async run(_, { resolveSession, from, address }) {
      await (await resolveSession(address))?.end()
      // A thread without a session would stop hearing messages that do not name the bot.
      await from(address).id()
      return "Started a new conversation."
    },
  },
  cancel: {
    description: "Stop the turn that is running.",
    async run(_, { resolveSession, address }) {
      const session = await resolveSession(address)
      // Whatever the status says, since a turn may be about to start.
      const wasIdle = !session || (await session.summary()).status === "idle"
      await session?.cancel()
      return wasIdle ? "Nothing is running." : "Cancelled."
    },
  },
  compact: {
    description: "Replace the conversation so far with a summary.",
    async run(_, { resolveSession, address }) {
      const session = await resolveSession(address)
      await session?.compact()
      return session ? "The conversation will be summarised." : NO_SESSION
    },
  },
  status: {
    description: "Show what the agent is doing, and what it has used.",
    async run(_, { resolveSession, address }) {
      const session = await resolveSession(address)
      if (!session) return NO_SESSION
      const [{ agent, status, turns, tokens }, waiting] = await Promise.all([session.summary(), session.waiting()])
      const awaited = waiting.map(({ kind, tool }) => (kind === "question" ? "an answer" : `approval of ${tool}`))
      const doing = awaited.length > 0 ? `waiting for ${awaited.join(" and ")}` : status
      return `${agent} is ${doing}. Turns: ${turns}. Tokens: ${tokens}.`
    },
  },
}

const mayRun = ({ roles }: CheckedCommand, { principal }: CommandContext): boolean =>
  roles?.some((role) => principal.roles?.includes(role)) ?? true

const usage = (name: string, { args }: CheckedCommand): string => `\`/${[name, ...usageOf(args)].join(" ")}\``

/** The built-in commands, of which the agent's own take the place. */
const withBuiltIn = (own: Commands): Commands => {
  const help: CheckedCommand = {
    description: "List the commands.",
    run: (_, ctx) =>
      [...all]
        .flatMap(([name, command]) => (mayRun(command, ctx) ? [`${usage(name, command)} ${command.description}`] : []))
        .join("\n"),
  }
  const all: Commands = new Map([["help", help], ...Object.entries(BUILT_IN), ...own])
  return all
}

/** Gives nothing for text that is no command, so `/etc/hosts is empty` reaches the model. */
export const runCommand = async (
  own: Commands | undefined,
  text: string,
  ctx: CommandContext,
  step?: ActorContext["step"],
): Promise<{ readonly reply: string } | undefined> => {
  const [, typed = "", words = ""] = /^\/([\w-]+)(?:\s+([^]*))?$/u.exec(text.trim()) ?? []
  const name = typed.toLowerCase()
  const command = own && name ? withBuiltIn(own).get(name) : undefined
  if (!command) return undefined
  if (!mayRun(command, ctx)) return { reply: `You may not run /${name}.` }

  let input: unknown
  try {
    input = parseWords(command.args, words)
  } catch (thrown) {
    return { reply: `${EvaError.from(thrown).message}\nUsage: ${usage(name, command)}` }
  }
  const run = async (): Promise<{ readonly reply: string }> => {
    try {
      // The command's own schema gave this value.
      const reply: unknown = (await command.run(input as never, ctx)) ?? ""
      if (typeof reply !== "string") throw new TypeError("It must return text or nothing.")
      return { reply }
    } catch (thrown) {
      // An error's own words are for the operator.
      const { message, cause } = EvaError.from(thrown)
      ctx.log.error(`The command /${name} failed: ${message}`, { cause })
      return { reply: `Sorry, /${name} failed.` }
    }
  }
  // Every built-in command is safe to run again after a crash.
  return step ? step("command", run, { idempotent: !own?.has(name) }) : run()
}
