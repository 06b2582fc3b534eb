import type { LuaWasm } from "wasmoon"

/** Deeper than any payload may be, so only a table that holds itself comes this far. */
const MAX_DEPTH = 300
/** How many bytes each value is charged, in addition to its text. */
const BYTES_PER_VALUE = 8
const REGISTRY = -1_001_000
const [NIL, BOOLEAN, POINTER, NUMBER, STRING, TABLE] = [0, 1, 2, 3, 4, 5]

type Name =
  | "absindex"
  | "checkstack"
  | "createtable"
  | "getmetatable"
  | "isinteger"
  | "next"
  | "pushboolean"
  | "pushinteger"
  | "pushlightuserdata"
  | "pushlstring"
  | "pushnil"
  | "pushnumber"
  | "rawgeti"
  | "rawset"
  | "rawseti"
  | "setmetatable"
  | "settop"
  | "toboolean"
  | "tolstring"
  | "tonumberx"
  | "topointer"
  | "type"

/** Lua's C API as the module exports it. wasmoon's own conversions cut text at NUL, and blur `[]`, `{}` and null. */
type Raw = Record<`_lua_${Name}`, (...parameters: Array<number | bigint>) => number> & {
  readonly HEAPU8: Uint8Array<ArrayBuffer>
  _malloc(bytes: number): number
  _free(pointer: number): void
  getValue(pointer: number, type: "i32"): number
}

/** Why a Lua value is not JSON. */
export class NotJson extends Error {
  readonly path: Array<string | number> = []
}

/** Carries JSON on to and off a Lua stack. `null` is a light userdata, and an array has a metatable that says so. */
export class Values {
  /** How many bytes `read` may still produce. A small table can name one part many times over. */
  allowance = 0
  readonly #c: Raw
  readonly #wasm: LuaWasm
  readonly #list: bigint
  readonly #listPointer: number
  readonly #length: number
  readonly #encoder = new TextEncoder()
  readonly #decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true })

  constructor(wasm: LuaWasm, state: number) {
    this.#wasm = wasm
    // wasmoon's types leave out the exports that it wraps.
    this.#c = wasm.module as unknown as Raw
    this.#length = this.#c._malloc(4)
    this.#c._lua_createtable(state, 0, 0)
    this.#listPointer = this.#c._lua_topointer(state, -1)
    this.#list = BigInt(wasm.luaL_ref(state, REGISTRY))
  }

  pushListMark(state: number): void {
    this.#c._lua_rawgeti(state, REGISTRY, this.#list)
  }

  push(state: number, value: unknown): void {
    const c = this.#c
    if (typeof value === "string") {
      const pointer = c._malloc(value.length * 3 + 1)
      const { written } = this.#encoder.encodeInto(value, c.HEAPU8.subarray(pointer, pointer + value.length * 3))
      c._lua_pushlstring(state, pointer, written)
      c._free(pointer)
    } else if (typeof value === "number") {
      if (Number.isSafeInteger(value)) c._lua_pushinteger(state, BigInt(value))
      else c._lua_pushnumber(state, value)
    } else if (typeof value === "boolean") c._lua_pushboolean(state, Number(value))
    else if (value === null) c._lua_pushlightuserdata(state, 0)
    else if (typeof value === "object") this.#pushTable(state, value)
    else c._lua_pushnil(state)
  }

  /** Throws `NotJson`. */
  read(state: number, index: number, depth = 0): unknown {
    const c = this.#c
    const type = c._lua_type(state, index)
    const pointer = type === STRING ? c._lua_tolstring(state, index, this.#length) : 0
    const bytes = pointer && c.getValue(this.#length, "i32")
    if ((this.allowance -= BYTES_PER_VALUE + bytes) < 0) throw new NotJson("more than the limit of memory")
    switch (type) {
      case NIL:
      case POINTER:
        return null
      case BOOLEAN:
        return c._lua_toboolean(state, index) !== 0
      case NUMBER: {
        const number = c._lua_tonumberx(state, index, 0)
        if (!Number.isFinite(number)) throw new NotJson(String(number))
        if (!Number.isSafeInteger(number) && c._lua_isinteger(state, index)) throw new NotJson("an integer past 2^53")
        return number
      }
      case STRING:
        try {
          return this.#decoder.decode(c.HEAPU8.subarray(pointer, pointer + bytes))
        } catch {
          throw new NotJson("a string that is not UTF-8")
        }
      case TABLE:
        return this.#readTable(state, c._lua_absindex(state, index), depth)
      default:
        throw new NotJson(`a ${this.#wasm.lua_typename(state, type)}`)
    }
  }

  #pushTable(state: number, value: object): void {
    const c = this.#c
    c._lua_checkstack(state, 4)
    if (Array.isArray(value)) {
      c._lua_createtable(state, value.length, 0)
      for (const [index, item] of value.entries()) {
        this.push(state, item)
        c._lua_rawseti(state, -2, BigInt(index + 1))
      }
      this.pushListMark(state)
      c._lua_setmetatable(state, -2)
      return
    }
    const members = Object.entries(value).filter(([, member]) => member !== undefined)
    c._lua_createtable(state, 0, members.length)
    for (const [name, member] of members) {
      this.push(state, name)
      this.push(state, member)
      c._lua_rawset(state, -3)
    }
  }

  #readTable(state: number, index: number, depth: number): unknown {
    const c = this.#c
    if (depth > MAX_DEPTH) throw new NotJson("a table that holds itself")
    if (!c._lua_checkstack(state, 4)) throw new NotJson("more than the limit of memory")
    const members: Array<[string | number, unknown]> = []
    for (c._lua_pushnil(state); c._lua_next(state, index); c._lua_settop(state, -2)) {
      const name = this.read(state, -2, depth + 1)
      if (typeof name !== "string" && typeof name !== "number") throw new NotJson("a key that is not text")
      try {
        members.push([name, this.read(state, -1, depth + 1)])
      } catch (error) {
        if (error instanceof NotJson) error.path.unshift(name)
        throw error
      }
    }
    if (members.length === 0) return this.#isList(state, index) ? [] : {}
    if (members.every(([name]) => typeof name === "string")) return Object.fromEntries(members)

    const items = Array.from<unknown>({ length: members.length })
    for (const [name, item] of members) {
      if (typeof name !== "number" || !Number.isInteger(name) || name < 1 || name > members.length)
        throw new NotJson("a table that is neither a list without gaps nor keyed by text alone")
      items[name - 1] = item
    }
    return items
  }

  #isList(state: number, index: number): boolean {
    if (!this.#c._lua_getmetatable(state, index)) return false
    const mark = this.#c._lua_topointer(state, -1)
    this.#c._lua_settop(state, -2)
    return mark === this.#listPointer
  }
}
