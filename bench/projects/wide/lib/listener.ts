import { defineActor } from "evabus"
import { seen } from "./seen.ts"

/** The benchmark writes a file in `actors/` for each listener that it needs. */
export const listener = (n: number): unknown => defineActor({ on: [`/one/${n}`, "/all"], handle: () => seen.count++ })
