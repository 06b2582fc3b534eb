export { httpAdapter, type HttpOffer, type HttpOptions } from "./http/Adapter.ts"
export { processAdapter, type ProcessOffer, type ProcessOptions } from "./process/Adapter.ts"
export { serialAdapter, type SerialOptions } from "./serial/Adapter.ts"
