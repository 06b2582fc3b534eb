export { type LoadOptions, loadProject, type Project } from "./Project.ts"
export { loadCollection } from "./Collection.ts"
