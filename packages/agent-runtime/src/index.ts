export * from "./define/Actor.ts"
export { ActorEvents } from "./run/ActorEvents.ts"
export { actorDefinition } from "./run/OpenActor.ts"
export { Answering } from "./invoke/Answering.ts"
export { type CallOptions, Calls, type CallSite } from "./invoke/Calls.ts"
export { Invocations } from "./invoke/Invocations.ts"
export { Journals } from "./journal/Journals.ts"
export { ActorTimers } from "./run/NamedTimers.ts"
export { afterMicrotasks } from "./journal/CallOrder.ts"
export { Journal } from "./journal/Journal.ts"
export { adoptRequests, type OldRun } from "./journal/Migration.ts"
export { makeLogger, settled } from "./run/UserCode.ts"
export { Bus, type Sender, userSource } from "./bus/Bus.ts"
export { migrateActors } from "./Tables.ts"
export { readAtMost } from "./Bytes.ts"
export { compileCapabilities } from "./capability/Compile.ts"
export * from "./capability/Capability.ts"
export type { WorkerOptions } from "./pull/Workers.ts"
export { parseGrants } from "./capability/Grants.ts"
export { parseSearch, searchHistory } from "./bus/History.ts"
export { type Inspector, makeInspector } from "./bus/Inspector.ts"
export type { RunEnded } from "./workflow/RunEvents.ts"
export { isRequest, requestFor, responseEventId, type Sent } from "./invoke/Request.ts"
export {
  layerBus,
  layerProgram,
  layerRunServices,
  type ProgramServices,
  type RunServices,
  type RunsLayer,
} from "./layerBus.ts"
export { expectReached, filterFor, parseAfter } from "./bus/makeBus.ts"
export { type Author, Outbox } from "./run/Outbox.ts"
export * from "./define/Program.ts"
export * from "./define/ActorDefinition.ts"
export * from "./define/Checks.ts"
export * from "./define/Shape.ts"
export { lateBound, Generations } from "./reload/Generations.ts"
export { derivedId } from "./journal/Entry.ts"
export * from "./define/TypedTopic.ts"
export * from "./capability/Gate.ts"
export { describe, makeScheduleCalls, type ScheduleCalls } from "./define/Wiring.ts"
export {
  forgetErasedRuns,
  forgetRuns,
  forgetStates,
  forgetTenantStates,
  type Needs,
  readActorData,
  type Retain,
  retainForActors,
} from "./run/StoredData.ts"
export * from "./define/Workflow.ts"
export { retainForWorkflows } from "./workflow/Retention.ts"
export { Runs } from "./workflow/Runs.ts"
export { loadDependency, loadPeer, missingPeer, type Peer } from "./load/Peers.ts"
export { startWorker, type WorkerProgram } from "./load/Workers.ts"
export type { Viewer } from "./watch/Visibility.ts"
export { Watches } from "./watch/Watches.ts"
export { actOnce } from "./bus/Actions.ts"
export { makeManyRuns } from "./workflow/CancelMany.ts"
export { failureCodec } from "./journal/Failures.ts"
export { fingerprintOf } from "./invoke/Fingerprint.ts"
export { recordInvocation, recordRun, requestOf, restoreRun } from "./run/Recording.ts"
