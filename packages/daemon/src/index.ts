export { type Fetch, makeFetch } from "./App.ts"
export { listen, type ListenOptions } from "./Listen.ts"
export { operatorToken } from "./access/Token.ts"
