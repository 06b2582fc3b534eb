/** Lua's WebAssembly. The build puts the file itself here, as a data URL. */
export const wasm: string = import.meta.resolve("wasmoon/dist/glue.wasm")
