import { paid } from "../../lib/paid.ts"

export default paid("/dear", 0.01)
