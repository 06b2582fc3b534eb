export * from "./Secret.ts"
export { type Grant, parseGrant, parseUser, Tokens } from "./Tokens.ts"
