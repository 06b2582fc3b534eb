import * as Schema from "effect/Schema"
import { GenerationId } from "./Id.ts"
import type { Named } from "./Named.ts"

/** The generation that a reload began, and the actors, agents and workers that came and went with it. */
export const Reloaded = Schema.Struct({
  generationId: GenerationId,
  added: Schema.Array(Schema.String),
  removed: Schema.Array(Schema.String),
})
export type Reloaded = Named<typeof Reloaded.Type>
