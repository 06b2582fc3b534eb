import type { KnownActor, StateAt, ViewAt } from "./Definitions.ts"
import type { Principal } from "../identity/Principal.ts"
import type { RunDetails } from "./Runs.ts"

/** What a `view` is told beside the value that it is to show. */
export interface ViewContext {
  /** The instance's or the run's key. */
  readonly key: string | undefined
  /** Who is watching. */
  readonly principal: Principal
}

/** An actor's instance, the current run of a workflow's key, or one run by its ID. */
export type WatchTarget =
  | { readonly actor: string; readonly key?: string | undefined; readonly tenant?: string | undefined }
  | { readonly run: string }

/** Whose rights a runtime or a client has. The operator watches states, and a user watches views. */
export type AnyRole = "operator" | "user"

export type RoleOf<Source extends { readonly "~role"?: AnyRole }> = NonNullable<Source["~role"]>

type HasNoView<D, Name> = [ViewAt<D, Name>] extends [never] ? true : false

type WholeAt<D, Name> = Name extends keyof D
  ? D[Name] extends { readonly _tag: "Workflow" }
    ? RunDetails | null
    : StateAt<D, Name>
  : StateAt<D, Name>

/** What `watch` gives. Where the role is not known, it is either role's value. */
export type WatchedAt<D, Name, Role> = Role extends "operator"
  ? WholeAt<D, Name>
  : HasNoView<D, Name> extends true
    ? never
    : Exclude<ViewAt<D, Name>, void> | undefined

/** `Name` itself, if this role can watch it. */
export type WatchedName<D, Name extends string, Role> = [Role, HasNoView<D, Name>] extends ["user", true]
  ? NoInfer<`A user cannot watch ${Name}, which has no view`>
  : KnownActor<D, Name>
