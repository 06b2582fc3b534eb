import type { Principal } from "./Principal.ts"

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
