// install-check compiles this with `--declaration`, as a library built on evabus would. That fails for an export whose
// type the package gives no name.
import * as Eva from "evabus"
import { createClient } from "evabus/client"
import { layerRuntime } from "evabus/effect"

type Made = { [Name in keyof typeof Eva]: (typeof Eva)[Name] extends (...args: never) => infer A ? A : never }
declare const made: Made

export const everything = { ...made }
export const runtime = await Eva.createRuntime({})
export const layer = layerRuntime({})
export const client = createClient({ url: "", token: "" })
export const turn = await (await client.sessions.create()).send("")
