import { Note } from "@evabus/core"
import * as HttpApiEndpoint from "effect/http-api/HttpApiEndpoint"
import * as HttpApiGroup from "effect/http-api/HttpApiGroup"
import * as OpenApi from "effect/http-api/OpenApi"
import * as Schema from "effect/Schema"
import { Bearer } from "./Bearer.ts"

const text = Schema.optionalKey(Schema.String)

export const MemoryApi = HttpApiGroup.make("memory")
  .add(
    HttpApiEndpoint.get("list", "/v1/memory", {
      query: {
        agent: text,
        slot: text,
        owner: text,
        tenant: text,
        after: text,
        limit: Schema.optionalKey(Schema.Natural),
      },
      success: Schema.Struct({ items: Schema.Array(Note), next: text }),
    }).annotate(OpenApi.Summary, "A page of the notes that agents have saved, newest first"),
    HttpApiEndpoint.delete("delete", "/v1/memory/:id", { params: { id: Schema.String } }).annotate(
      OpenApi.Summary,
      "Delete a note",
    ),
  )
  .middleware(Bearer)
