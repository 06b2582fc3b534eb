// For packages that start a runtime on ports of their own. None of it is part of "evabus".
export { asUser } from "./AsUser.ts"
export { layerQuiet } from "./Layers.ts"
export { type Hosted, hostRuntime, modules, setUp } from "./Load.ts"
export { type Started, startRuntime } from "./Runtime.ts"
export type { Actors, CodeOptions, Defined, LogLevel, Named, NoActors, Provided, Setup } from "./Setup.ts"
