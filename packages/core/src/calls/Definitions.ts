import type { Json } from "../parse/Json.ts"

/**
 * Augment this to give types to all of a program: `services` for `ctx.services`, and `definitions` for `ctx.invoke`,
 * `createClient` and a project's folder. `eva types` writes the second.
 *
 * ```ts
 * declare module "evabus" {
 *   interface Register {
 *     definitions: { billing: typeof billing; "capability:text.count": typeof count }
 *     services: MyServices
 *   }
 * }
 * ```
 */
// oxlint-disable-next-line typescript/no-empty-object-type -- users fill it in
export interface Register {}

/**
 * The types of a program's actors, workflows and agents by name, and of its capabilities by `capability:<name>`. A name
 * whose type is `unknown` exists, and takes and gives any JSON.
 */
export type AnyDefinitions = { readonly [name: string]: unknown }

// No type here may look at more than the one definition that a call names. A handler's output can depend on the
// output of another, so checking them all at once would make each depend on itself.
export type RegisteredDefinitions = Register extends { definitions: infer D } ? D : AnyDefinitions

/** The definitions of a runtime or a client. Anything else is taken for the definitions themselves. */
export type DefinitionsOf<Source> = unknown extends Source
  ? RegisteredDefinitions
  : string extends keyof Source
    ? Source
    : "~definitions" extends keyof Source
      ? Extract<Source["~definitions"], [unknown]>[0]
      : Source

/** What a definition tells the compiler of those who call it. `unknown` says nothing, and a `View` of `never` is no view. */
export interface Typed<Input, Output, State = undefined, View = never> {
  /** Only a type. */
  readonly Types?: { readonly input: Input; readonly output: Output; readonly state: State; readonly view: View }
}

type TypeAt<D, Name, Field extends string> = Name extends keyof D
  ? D[Name] extends { readonly Types?: Record<Field, infer A> }
    ? A
    : unknown
  : unknown

/** `A` after it has been stored: JSON where nothing is known of it, and null for nothing. */
export type Stored<A> = unknown extends A ? Json : A extends void ? null : A

export type InputAt<D, Name> = TypeAt<D, Name, "input">
export type OutputAt<D, Name> = Stored<TypeAt<D, Name, "output">>
export type StateAt<D, Name> = Stored<TypeAt<D, Name, "state">>
export type ViewAt<D, Name> = unknown extends TypeAt<D, Name, "view"> ? Json : TypeAt<D, Name, "view">

/** `Known`, or where that is any JSON, the type that the caller states. */
export type OrStated<Known, Stated> = Json extends Known ? Stated : Known

type ActorNames<D> = Exclude<keyof D & string, `capability:${string}`>

type AgentNames<D> = string extends keyof D
  ? string
  : {
      [Name in ActorNames<D>]: D[Name & keyof D] extends { readonly _tag: "Actor" | "Workflow" } ? never : Name
    }[ActorNames<D>]

type WithoutPrefix<Key> = Key extends `capability:${infer Name}` ? Name : never

type CapabilityNames<D> = string extends keyof D ? string : WithoutPrefix<keyof D>

/**
 * `Name` itself, unless it is a literal outside `Names`: then `Names`, so that the compiler lists them and suggests the
 * nearest. Text that is known only at run time passes.
 */
type KnownName<Name extends string, Names> = string extends Names
  ? Name
  : Name extends Names
    ? Name
    : Record<never, never> extends Record<Name, true>
      ? Name
      : NoInfer<[Names] extends [never] ? `Nothing is defined as "${Name}"` : Names>

/** `Name`, if it begins with an agent's, as that of a subagent or of `<agent>.reminders` does. These have no types. */
type PartOfAgent<D, Name> = Name extends `${infer Agent extends keyof D & string}.${string}`
  ? D[Agent] extends { readonly _tag: "Agent" }
    ? Name
    : never
  : never

export type KnownActor<D, Name extends string> = KnownName<Name, ActorNames<D> | PartOfAgent<D, Name>>
export type KnownAgent<D, Name extends string> = KnownName<Name, AgentNames<D> | PartOfAgent<D, Name>>
export type KnownCapability<D, Name extends string> = KnownName<Name, CapabilityNames<D>>
