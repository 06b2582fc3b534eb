export * from "./Secret.ts"
export { parseUser, Tokens } from "./Tokens.ts"
