import type { PermitRequest, Permits } from "../cluster/Permits.ts"
import type { Isolation } from "../flow/CrashIsolation.ts"
import { Queued } from "../flow/FairQueue.ts"
import type { Concurrency, Policy } from "../flow/Policy.ts"

/** A handler that wants a place again. `resume` takes one, unless it is no longer needed. */
export class Resumption extends Queued {
  readonly tenant: string
  readonly resume: () => void

  constructor(tenant: string, resume: () => void) {
    super()
    this.tenant = tenant
    this.resume = resume
  }
}

/** What a place needs of its subscription. */
export interface PlaceOwner {
  readonly isolation: Isolation
  readonly policy: Pick<Policy<Queued>, "take" | "free" | "lend" | "reclaim">
  readonly permits: Permits | undefined
  /** Queues a handler that has lent its place, and one that has given its place up. */
  reclaimPlace(resumption: Resumption): void
  requestPlace(resumption: Resumption): void
  /** Counts an attempt that has yielded its place, or with -1, one that no longer has. */
  countYielded(change: 1 | -1): void
  /** Looks for work that can start. */
  wake(): void
}

/** One attempt's place under `concurrency`: on its own node, and in a cluster, the permit that goes with it. */
export class Place {
  state: "none" | "held" | "lent" | "yielded" | "freed" = "none"
  /** Whether the nodes of a cluster share the places. */
  readonly isShared: boolean
  readonly #owner: PlaceOwner
  readonly #tenant: string
  #hasPermit = false
  #isActive = false
  /** How many invocations its handler awaits. */
  #awaiting = 0

  constructor(owner: PlaceOwner, { isShared, perTenant }: Concurrency, tenant: string) {
    this.#owner = owner
    this.#tenant = tenant
    this.isShared = owner.permits !== undefined && (isShared === true || perTenant !== undefined)
  }

  take(): void {
    this.#owner.policy.take(this.#tenant)
    this.state = "held"
  }

  /** Takes the next free place before any new work does, in the same way as a handler that has lent its place. */
  takeNext(resume: () => void): void {
    this.take()
    this.#owner.policy.lend(this.#tenant)
    this.state = "lent"
    this.#reclaim(resume)
  }

  /** Asks the cluster for the permit to start. */
  askToStart({ isRated, isWanted, answer }: Pick<PermitRequest, "isRated" | "isWanted" | "answer">): void {
    const request = { tenant: this.#tenant, isStart: true, isRated, isWanted }
    this.#owner.permits!.request({ ...request, answer: (isGranted) => answer((this.#hasPermit = isGranted)) })
  }

  /** Says whether its handler is running, and so may be what kills the process. */
  setActive(isActive: boolean): void {
    if (this.#isActive === isActive) return
    this.#isActive = isActive
    this.#owner.isolation.countActive(isActive ? 1 : -1)
  }

  lend(): (resume: () => void) => void {
    if (this.#awaiting++ === 0 && this.state === "held") {
      this.state = "lent"
      this.#owner.policy.lend(this.#tenant)
      this.#releasePermit()
      this.#owner.wake()
    }
    return (resume) => (--this.#awaiting > 0 || this.state === "freed" ? resume() : this.#reclaim(resume))
  }

  yield(): (resume: () => void) => void {
    const [owner, tenant] = [this.#owner, this.#tenant]
    owner.policy.free(tenant, this.state === "lent")
    this.#releasePermit()
    this.state = "yielded"
    owner.countYielded(1)
    owner.wake()
    const take = (resume: () => void): void => {
      if (this.state === "freed") return
      this.take()
      owner.countYielded(-1)
      this.setActive(true)
      this.#regainPermit(() => this.state === "freed" || resume())
    }
    return (resume) => owner.requestPlace(new Resumption(tenant, () => take(resume)))
  }

  free(): void {
    const { state } = this
    if (state === "yielded") this.#owner.countYielded(-1)
    else if (state === "held" || state === "lent") this.#owner.policy.free(this.#tenant, state === "lent")
    this.#releasePermit()
    this.state = "freed"
  }

  #reclaim(resume: () => void): void {
    const reclaim = (): void => {
      if (this.state !== "lent" || this.#awaiting > 0) return resume()
      this.state = "held"
      this.#owner.policy.reclaim(this.#tenant)
      this.setActive(true)
      this.#regainPermit(resume)
    }
    this.#owner.reclaimPlace(new Resumption(this.#tenant, reclaim))
  }

  /** In a cluster, a handler that has its place back must also get one among those that the nodes share. */
  #regainPermit(resume: () => void): void {
    const [{ permits }, tenant] = [this.#owner, this.#tenant]
    if (!permits || !this.isShared) return resume()
    const isWanted = (): boolean => this.state === "held" && !this.#hasPermit
    const answer = (isGranted: boolean): void => {
      if (isGranted && isWanted()) this.#hasPermit = true
      else if (isGranted) permits.release(tenant)
      resume()
    }
    permits.request({ tenant, isRated: false, isStart: false, isWanted, answer })
  }

  #releasePermit(): void {
    if (this.#hasPermit) this.#owner.permits!.release(this.#tenant)
    this.#hasPermit = false
  }
}
