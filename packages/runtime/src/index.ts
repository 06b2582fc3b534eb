export * from "./exports.ts"
export { createRuntime, examineProject, inspectProject, probeProject } from "./Load.ts"
