export { checkProviders, type ProviderConfig } from "./Providers.ts"
export { resolveModel } from "./Resolve.ts"
export { type Script, type ScriptedCall, scriptedModel } from "./Scripted.ts"
