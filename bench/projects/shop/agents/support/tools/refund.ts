import { always, defineTool } from "evabus"

export default defineTool({ description: "Refunds an order.", approval: always(), execute: () => "done" })
