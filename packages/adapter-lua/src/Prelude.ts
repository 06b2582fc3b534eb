/**
 * The Lua half of the worker. It gives the function that carries out one command. `send` passes a table to the runtime,
 * or returns why it is not JSON, and `fence` switches the memory limit.
 */
export const PRELUDE: string = String.raw`
local send, fence, null, List, file, source, budget = ...
local chunkname = "@" .. file

-- The innermost line of the user's file on a thread's stack.
local function place(thread)
  for level = 0, 32 do
    local frame = debug.getinfo(thread, level, "Sl")
    if not frame then break end
    if frame.source == chunkname then return file .. ":" .. frame.currentline .. ": " end
  end
  return file .. ": "
end

local function post(what, message)
  local fault = send(message)
  if fault then error({ kind = "invalid_argument", message = what .. " is not JSON: " .. fault }) end
end

local function call(what, message)
  message.at = place(coroutine.running())
  post("What was given to ctx." .. what, message)
end

local log = {}
for _, level in ipairs({ "debug", "info", "warn", "error" }) do
  log[level] = function(message, fields) call("log", { call = level, message = tostring(message), fields = fields }) end
end

local Failure = { __tostring = function(failure) return failure.message end }

local function context(ctx)
  function ctx.emit(topic, payload, options)
    call("emit", { call = "emit", topic = topic, payload = payload, options = options })
  end
  function ctx.invoke(request)
    if type(request) ~= "table" then error("ctx.invoke takes a table: { target = ..., input = ... }", 2) end
    if not coroutine.isyieldable() then error("ctx.invoke cannot wait inside a callback of sort or gsub", 2) end
    post("The request", { ["end"] = "invoking", request = request })
    local answer = coroutine.yield()
    if answer.error then error(setmetatable(answer.error, Failure)) end
    if answer.output ~= null then return answer.output end
  end
  ctx.log = log
  ctx.timer = {
    set = function(name, delay, payload) call("timer", { call = "set", name = name, delay = delay, payload = payload }) end,
    cancel = function(name) call("timer", { call = "cancel", name = name }) end,
  }
  return ctx
end

-- All that a script can reach.
local library = { null = null }
for name in ([[_VERSION assert error getmetatable ipairs math next pairs pcall rawequal rawget rawlen rawset select
  string table tonumber tostring type utf8 xpcall]]):gmatch("%S+") do library[name] = _G[name] end
function library.array(items) return setmetatable(items or {}, List) end
function library.print(...)
  local words = table.pack(...)
  for index = 1, words.n do words[index] = tostring(words[index]) end
  log.info(table.concat(words, "\t"))
end
-- A finalizer would run uncounted, in some other event's time.
function library.setmetatable(target, meta)
  if type(meta) == "table" and rawget(meta, "__gc") ~= nil then error("__gc is not available", 2) end
  return setmetatable(target, meta)
end
local Globals = { __index = library, __metatable = false }

-- The file runs afresh for each event, so that no global or local carries anything from one to the next.
local bytecode
local function instantiate()
  if not bytecode then
    local chunk, problem = load(source, chunkname, "t")
    if not chunk then error(problem, 0) end
    bytecode = string.dump(chunk)
  end
  local globals = setmetatable({}, Globals)
  globals._G = globals
  load(bytecode, chunkname, "b", globals)()
  return globals
end

local function describe()
  local globals, kinds = instantiate(), {}
  for _, name in ipairs({ "on_event", "on_batch", "on_timer", "on", "emits", "capabilities" }) do kinds[name] = type(globals[name]) end
  for _, name in ipairs({ "key", "priority", "migrate", "view" }) do
    if type(globals.actor) == "table" and type(globals.actor[name]) == "function" then
      kinds[name], globals.actor[name] = "function", nil
    end
  end
  post("The table actor", { ["end"] = "returned", output = { actor = globals.actor, kinds = kinds } })
end

local function handle(command)
  local ctx, argument = context(command.ctx), command.argument
  for _, event in ipairs(command["do"] == "on_batch" and argument or { argument }) do
    if event.payload == null then event.payload = nil end
  end
  local output = instantiate()[command["do"]](argument, ctx)
  post("The outcome", { ["end"] = "returned", output = output, state = ctx.state })
end

local function consult(command)
  local verb, argument = command["do"], command.argument
  if (verb == "key" or verb == "priority") and argument.payload == null then argument.payload = nil end
  post("What " .. verb .. " gave", { ["end"] = "returned", output = instantiate().actor[verb](argument, command.second) })
end

local bodies = { describe = describe, on_event = handle, on_batch = handle, on_timer = handle,
  key = consult, priority = consult, migrate = consult, view = consult }

local spent = setmetatable({}, { __mode = "k" })
-- From here on every instruction raises, so that no pcall can hold it back.
local function exhaust()
  local thread = coroutine.running()
  spent[thread] = spent[thread] or place(thread)
  debug.sethook(thread, exhaust, "", 1)
  error("instruction limit")
end

local function explain(thread, problem)
  if spent[thread] then
    return { kind = "resource_exhausted", retryable = false,
      message = spent[thread] .. "It ran more than its limit of " .. budget .. " instructions." }
  end
  local at = place(thread)
  if problem == "not enough memory" then
    return { kind = "resource_exhausted", message = at .. "It needs more than its limit of memory." }
  end
  if type(problem) == "string" then
    return { message = problem:find("^[^\n]-:%d+: ") and problem or at .. problem }
  end
  if type(problem) ~= "table" or type(rawget(problem, "message")) ~= "string" then
    return { message = at .. "It raised a " .. type(problem) .. " that has no message." }
  end
  local failure = { message = at .. problem.message }
  for _, name in ipairs({ "kind", "retryable", "providerCode", "context" }) do failure[name] = rawget(problem, name) end
  return failure
end

local waiting = {}
return function(command)
  local verb, id = command["do"], command.id or 0
  local thread, argument = waiting[id], command.answer
  waiting[id] = nil
  if verb == "drop" or (verb == "resume" and not thread) then return send({ ["end"] = "lost" }) end
  if verb ~= "resume" then
    thread, argument = coroutine.create(bodies[verb]), command
    debug.sethook(thread, exhaust, "", budget)
  end
  fence(true)
  local ok, problem = coroutine.resume(thread, argument)
  fence(false)
  if not ok then
    if send({ ["end"] = "failed", error = explain(thread, problem) }) then
      send({ ["end"] = "failed", error = { message = place(thread) .. "It raised an error that is not JSON." } })
    end
  elseif coroutine.status(thread) == "suspended" then
    waiting[id] = thread
  end
end
`
