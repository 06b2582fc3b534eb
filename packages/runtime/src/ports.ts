// For packages that start a runtime on ports of their own. None of it is part of "evabus".
export { layerQuiet, type Services } from "./Layers.ts"
export { type Hosted, hostRuntime, startRuntime } from "./Runtime.ts"
export { type Actors, type CodeOptions, type LogLevel, modules, type Setup, setUp } from "./Setup.ts"
