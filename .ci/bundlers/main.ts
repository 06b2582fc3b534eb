import { tour } from "./tour.ts"

console.log(await tour())
