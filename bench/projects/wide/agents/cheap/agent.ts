import { paid } from "../../lib/paid.ts"

export default paid("/cheap", 0.0001)
