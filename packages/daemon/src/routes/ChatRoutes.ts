import { ChatApi } from "@evabus/api"
import type { EvaError } from "@evabus/core"
import type { ChatCaller, Sessions } from "@evabus/session"
import * as Effect from "effect/Effect"
import * as Response from "effect/http/HttpServerResponse"
import { cutOff, hostOf } from "../access/Access.ts"
import { foreignOriginOf } from "../access/Origins.ts"
import { type Call, implement, type Route } from "../http/Router.ts"
import { chunksResponse } from "../http/Streams.ts"

type Asking = Pick<Call<never>, "caller" | "request">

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
    root: foreignOriginOf(request) === undefined ? basePath : `//${hostOf(request)}${basePath}`,
  })

  return implement(ChatApi, ["operator", "user", "scoped"], {
    submit: ({ params, payload, ...call }) =>
      Effect.map(chats.submit(callerOf(call, params.agent), payload), (chunks) =>
        chunksResponse(call, chunks, cutOff(call.caller, closing)),
      ),
    history: ({ params, ...call }) => chats.history(callerOf(call, params.agent), params.chat),
    resume: ({ params, ...call }) =>
      Effect.map(chats.resume(callerOf(call, params.agent), params.chat), (chunks) =>
        chunks ? chunksResponse(call, chunks, cutOff(call.caller, closing)) : Response.empty(),
      ),
    stop: ({ params, ...call }) => chats.stop(callerOf(call, params.agent), params.chat),
  })
}
