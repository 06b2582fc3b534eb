export { copyStore, /** @public */ type Progress } from "./Copy.ts"
export { layerClient, layerPostgres } from "./Store.ts"
