export { editorEquipment } from "./Equipment.ts"
export type { AcpOverHttp } from "./Transports.ts"

/** Loads the SDK. */
export const loadAcp = (): Promise<typeof import("./Transports.ts")> => import("./Transports.ts")
