import type { AnyActor } from "@evabus/agent-runtime"

/** The actor that a Lua script defines. Errors name `file`. It runs the script's top level once, to read `actor`. */
export const loadLuaActor = async (text: string, file = "actor.lua"): Promise<AnyActor> =>
  (await import("./LuaActor.ts")).makeLuaActor(text, file)
