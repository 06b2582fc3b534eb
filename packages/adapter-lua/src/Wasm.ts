/** Where Lua's WebAssembly is. The build replaces this module by one that holds the file. */
export const wasm: string = import.meta.resolve("wasmoon/dist/glue.wasm")
