import { parentPort, workerData } from "node:worker_threads"
import { LuaFactory } from "wasmoon"
import { PRELUDE } from "./Prelude.ts"
import type { Command, ReplyPort, Script } from "./Protocol.ts"
import { NotJson, Values } from "./Values.ts"
import { wasm } from "./Wasm.ts"

const SHOWN_PATH_STEPS = 6

const { file, source, limits, replyPort }: Script & { replyPort?: ReplyPort } = workerData
const port = replyPort?.port ?? parentPort!
const { global } = await new LuaFactory(wasm).createEngine({ traceAllocations: true, enableProxy: false })
const { lua, address: main } = global
const values = new Values(lua, main)
let reply: Array<unknown> = []

const pushFunction = (body: (state: number) => number): void =>
  lua.lua_pushcclosure(main, lua.module.addFunction(body, "ii"), 0)

/** Calls what is on the stack. The prelude catches all that a script raises, so a failure here ends the worker. */
const call = (parameters: number, results: number): void =>
  global.assertOk(lua.lua_pcallk(main, parameters, results, 0, 0, null))

const send = (state: number): number => {
  try {
    reply.push(values.read(state, 1))
    return 0
  } catch (error) {
    if (!(error instanceof NotJson)) throw error
    const path = error.path.slice(0, SHOWN_PATH_STEPS).join(".")
    lua.lua_settop(state, 0)
    values.push(state, `it has ${error.message}${path && `, at ${path}`}.`)
    return 1
  }
}

const fence = (state: number): number => {
  global.setMemoryMax(lua.lua_toboolean(state, 1) ? limits.memoryBytes : undefined)
  values.allowance = limits.memoryBytes
  return 0
}

global.loadString(PRELUDE, "=evabus")
pushFunction(send)
pushFunction(fence)
values.push(main, null)
values.pushListMark(main)
for (const value of [file, source, limits.instructions]) values.push(main, value)
call(7, 1)
values.allowance = limits.memoryBytes

const answer = (text: string): void => {
  port.postMessage(text)
  if (!replyPort) return
  Atomics.store(replyPort.hasReply, 0, 1)
  Atomics.notify(replyPort.hasReply, 0)
}

port.on("message", (commands: string) => {
  const parsed: Array<Command> = JSON.parse(commands)
  for (const command of parsed) {
    reply = []
    lua.lua_pushvalue(main, -1)
    values.push(main, command)
    call(1, 0)
    // Each is sent by itself, so that the oldest command without a reply is the one that is running.
    answer(JSON.stringify(reply))
  }
})
answer("")
