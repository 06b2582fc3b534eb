import { ChatApi } from "@evabus/api"
import type { EvaError } from "@evabus/core"
import type { ChatCaller, ChatChunk, Sessions } from "@evabus/session"
import * as Effect from "effect/Effect"
import * as Response from "effect/http/HttpServerResponse"
import * as Stream from "effect/Stream"
import { cutOff, hostOf } from "./Access.ts"
import { foreignOrigin } from "./Origins.ts"
import { type Call, implement, type Route } from "./Router.ts"
import { oneLine, writeStream } from "./Streams.ts"

type Asking = Pick<Call<never>, "caller" | "request" | "shown">

const COMMENT = ":\n\n"
const HEADERS = { "x-vercel-ai-ui-message-stream": "v1" }

const toEvent = (chunk: ChatChunk): string => `data: ${oneLine(chunk)}\n\n`

/** The routes of `useChat`. */
export const makeChatRoutes = (
  { chats }: Sessions["Service"],
  basePath: string,
  closing: Effect.Effect<never, EvaError>,
): ReadonlyArray<Route> => {
  // A page of another origin needs the host in a file's URL. Behind a proxy the scheme is not known, and the page's will do.
  const callerOf = ({ caller, request }: Asking, agent: string): ChatCaller => ({
    principal: caller.principal,
    agent,
    root: foreignOrigin(request) === undefined ? basePath : `//${hostOf(request)}${basePath}`,
  })

  const respond = (
    { caller, shown }: Asking,
    chunks: Stream.Stream<ChatChunk, EvaError>,
  ): Response.HttpServerResponse =>
    writeStream(
      Stream.concat(
        Stream.mapArray(chunks, (page) => [page.map(toEvent).join("")]),
        Stream.succeed("data: [DONE]\n\n"),
      ),
      {
        contentType: "text/event-stream",
        headers: HEADERS,
        opening: COMMENT,
        heartbeat: COMMENT,
        cutOff: cutOff(caller, closing),
        // The SDK resumes by itself only after a connection that was cut with no error in it.
        lastLine: (error) => (error.retryable ? COMMENT : toEvent({ type: "error", errorText: shown(error).message })),
      },
    )

  return implement(ChatApi, ["operator", "user", "scoped"], {
    submit: ({ params, payload, ...call }) =>
      Effect.map(chats.submit(callerOf(call, params.agent), payload), (chunks) => respond(call, chunks)),
    history: ({ params, ...call }) => chats.history(callerOf(call, params.agent), params.chat),
    resume: ({ params, ...call }) =>
      Effect.map(chats.resume(callerOf(call, params.agent), params.chat), (chunks) =>
        chunks ? respond(call, chunks) : Response.empty(),
      ),
    stop: ({ params, ...call }) => chats.stop(callerOf(call, params.agent), params.chat),
  })
}
