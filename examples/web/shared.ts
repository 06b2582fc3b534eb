// What the server and the page both know.

export const EVA_PATH = "/api/eva"

/** In cents. */
export const PRICES = { Tea: 450, Teapot: 2900, Kettle: 4200 }
export type Item = keyof typeof PRICES

export type Order = { id: string; item: Item; cents: number }

export const STAGES = ["placed", "packed", "shipped", "delivered"] as const
export type Stage = (typeof STAGES)[number] | "refunded"

/** What a customer may see of an order's progress. */
export type Tracking = { stages: Array<Stage> }
