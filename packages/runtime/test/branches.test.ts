import { createTestRuntime } from "@evabus/testing"
import * as Effect from "effect/Effect"
import { describe, expect, onTestFinished, test, vi } from "vitest"
import { type ActorContext, defineActor, defineWorkflow } from "../src/index.ts"
import { range, seeded } from "./helpers.ts"

type Context = Pick<ActorContext<unknown>, "step" | "invoke" | "attempt"> & {
  readonly effect: { step(name: string, work: Effect.Effect<number>): Effect.Effect<number, unknown> }
}

/** What a program does for an item. */
interface Shop {
  readonly ctx: Context
  readonly items: ReadonlyArray<number>
  /** An await that the journal knows nothing of. Undefined is a hit in a cache. */
  readonly lookUp: (item: number) => Promise<unknown> | undefined
  /** A step that gives its item. */
  readonly charge: (item: number, name?: string) => Promise<number>
  readonly chargeEffect: (item: number) => Effect.Effect<unknown, unknown>
}

type Program = (shop: Shop) => unknown

/** How long an item's lookup takes on one attempt. */
type Lookup = number | "cached" | "fails"

interface Plan {
  /** For the first attempt, and for the later ones. */
  readonly lookups: readonly [ReadonlyArray<Lookup>, ReadonlyArray<Lookup>]
  readonly namesItems?: boolean
}

/** Runs a generator as TypeScript's output for ES2016 runs an async function. */
const compiled = (body: Generator<unknown, void>): Promise<void> =>
  new Promise((resolve, reject) => {
    const next = (): void => {
      const { done, value } = body.next()
      if (done) resolve()
      else Promise.resolve(value).then(next).catch(reject)
    }
    next()
  })

const serve = async ({ lookUp, charge }: Shop, item: number): Promise<void> => {
  const lookup = lookUp(item)
  if (lookup) await lookup
  await charge(item)
}

function* serving({ lookUp, charge }: Shop, item: number): Generator<unknown, void> {
  const lookup = lookUp(item)
  if (lookup) yield lookup
  yield charge(item)
}

const serveEffect = ({ lookUp, chargeEffect }: Shop, item: number): Effect.Effect<unknown, unknown> =>
  Effect.suspend(() => {
    const lookup = lookUp(item)
    return Effect.andThen(lookup ? Effect.tryPromise(() => lookup) : Effect.void, chargeEffect(item))
  })

const inTurn = async (shop: Shop): Promise<void> => {
  for (const item of shop.items) await serve(shop, item)
}

const PARALLEL = {
  "Promise.all": (shop) => Promise.all(shop.items.map((item) => serve(shop, item))),
  "Promise.all, with a step before each lookup": (shop) =>
    Promise.all(shop.items.map(async (item) => (await shop.charge(item, `check ${item}`), serve(shop, item)))),
  "Promise.all, with a step after each lookup": ({ items, lookUp, charge }) =>
    Promise.all(items.map(async (item) => (await lookUp(item), await charge(item, `check ${item}`), charge(item)))),
  "a pool"(shop) {
    const queue = [...shop.items]
    return Promise.all(
      range(2).map(async () => {
        while (queue.length > 0) await serve(shop, queue.shift()!)
      }),
    )
  },
  "a pool whose workers take their item after an await"(shop) {
    const queue = [...shop.items]
    // Each worker takes one item, so only the timing tells which.
    return Promise.all(
      shop.items.map(async (worker) => {
        await shop.lookUp(shop.items.length - 1 - worker)
        await serve(shop, queue.shift()!)
      }),
    )
  },
  "Promise.all, whose promise has two consumers"(shop) {
    const all = Promise.all(shop.items.map((item) => serve(shop, item)))
    all.catch(() => {})
    return all
  },
  async "promises that are awaited in turn"(shop) {
    const all = shop.items.map((item) => serve(shop, item))
    for (const each of all) each.catch(() => {})
    for (const each of all) await each
  },
  async "Promise.race"(shop) {
    const all = shop.items.map((item) => serve(shop, item))
    await Promise.race(all)
    await Promise.all(all)
  },
  "code compiled for ES2016": (shop) => Promise.all(shop.items.map((item) => compiled(serving(shop, item)))),
  "Effect fibers": (shop) =>
    Effect.forEach(shop.items, (item) => serveEffect(shop, item), { concurrency: "unbounded", discard: true }),
} satisfies Record<string, Program>

const ORDERLY = {
  async "a loop"({ items, lookUp, charge }) {
    for (const item of items) await (await lookUp(item), charge(item))
  },
  "a loop that calls an async function": inTurn,
  "a loop whose promise an async function returns": async (shop) => inTurn(shop),
  "a loop within a branch": (shop) => Promise.all([shop.charge(0, "other"), inTurn(shop)]),
  "a loop within a race": (shop) => Promise.race([inTurn(shop), new Promise(() => {})]),
  "a loop within a step": (shop) =>
    shop.ctx.step("all", async () => {
      await inTurn(shop)
      if (shop.ctx.attempt === 1) throw new Error("down")
    }),
  async "a loop whose body has branches"(shop) {
    const other = async (item: number) => (await shop.lookUp(0), shop.charge(item, "other"))
    for (const item of shop.items) await Promise.all([serve(shop, item), other(item)])
  },
  "a loop compiled for ES2016": (shop) =>
    compiled(
      (function* () {
        for (const item of shop.items) yield* serving(shop, item)
      })(),
    ),
  "a loop in an Effect": (shop) => Effect.forEach(shop.items, (item) => serveEffect(shop, item), { discard: true }),
  "a loop in an Effect whose steps have a time-out": (shop) =>
    Effect.forEach(
      shop.items,
      (item) => serveEffect({ ...shop, chargeEffect: () => Effect.timeout(shop.chargeEffect(item), "1 hour") }, item),
      { discard: true },
    ),
  async "Promise.all over items after one lookup"({ items, lookUp, charge }) {
    await lookUp(0)
    await Promise.all(items.map(async (item) => [await charge(item), await charge(item, "ship")]))
  },
  "Promise.all over items whose awaits do no I/O": async ({ items, charge }) =>
    Promise.all(items.map(async (item) => (await Promise.resolve(), charge(item)))),
  "Promise.all over items of which one has such an await": ({ items, charge }) =>
    Promise.all(items.map(async (item) => (item === 0 && (await Promise.resolve()), charge(item)))),
  "Effect fibers after one lookup": ({ items, lookUp, chargeEffect }) =>
    Effect.andThen(
      Effect.tryPromise(async () => lookUp(0)),
      Effect.forEach(items, chargeEffect, { concurrency: "unbounded", discard: true }),
    ),
} satisfies Record<string, Program>

const SWAPPED: Plan = {
  lookups: [
    [10, 30],
    [30, 10],
  ],
}

/** The second item fails before its step, and then comes first. */
const overtaken = (lateBy: number): Plan => ({
  lookups: [
    [10, "fails"],
    [10 + lateBy, 10],
  ],
})

const REFUSED = { status: "failed", error: { message: expect.stringContaining("Name each for its item") } }
const DONE = { status: "completed", wrong: [] }

describe.each(["an actor", "a workflow"])("in %s", (kind) => {
  /** Gives a function that runs a program, fails once in or after it, and runs it again. */
  const open = async () => {
    let run: (ctx: Context) => unknown
    let sleep: (millis: number) => Promise<void>
    let tickets = 0
    const [retry, handle] = [{ delay: 0, attempts: 2 }, (_: unknown, ctx: Context) => run(ctx)]
    const till = defineActor({ handle: ({ payload }) => payload ?? ++tickets })
    const eva = await createTestRuntime({
      logLevel: "none",
      // A call that is held looks like real I/O, and these programs do none.
      patience: 20,
      services: (fakes) => (({ sleep } = fakes), {}),
      ...(kind === "an actor"
        ? { actors: { till, shop: defineActor({ retry, handle }) } }
        : { actors: { till }, workflows: { shop: defineWorkflow({ retry, run: handle }) } }),
    })
    onTestFinished(() => eva.close())

    const perform = async (program: Program, { lookups, namesItems }: Plan) => {
      const [charged, wrong] = [new Array<string>(), new Array<string>()]
      run = (ctx) => {
        const nameOf = (item: number) => (namesItems ? `charge ${item}` : "charge")
        const check = (item: number) => (got: number) => (got !== item && wrong.push(`${item} got ${got}`), got)
        const end = (output: unknown) => (ctx.attempt === 1 ? Promise.reject(new Error("down")) : output)
        const result = program({
          ctx,
          items: range(lookups[0].length),
          lookUp(item) {
            const lookup = lookups[ctx.attempt === 1 ? 0 : 1][item]!
            if (lookup === "cached") return undefined
            return lookup === "fails" ? sleep(500).then(() => Promise.reject(new Error("down"))) : sleep(lookup)
          },
          charge: (item, name = nameOf(item)) =>
            ctx.step(name, () => (charged.push(`${name}: ${item}`), item)).then(check(item)),
          chargeEffect: (item) =>
            Effect.map(
              ctx.effect.step(
                nameOf(item),
                Effect.sync(() => (charged.push(`charge: ${item}`), item)),
              ),
              check(item),
            ),
        })
        if (!Effect.isEffect(result))
          return Promise.resolve(result).then((output) => end(JSON.parse(JSON.stringify(output ?? null))))
        return Effect.andThen(result as Effect.Effect<unknown>, ctx.attempt === 1 ? Effect.fail("down") : Effect.void)
      }
      const began = eva.now()
      const response = await eva.until(eva.invoke({ target: { agent: "shop" } }))
      return { ...response, charged, wrong, millis: eva.now() - began }
    }
    return { eva, perform }
  }

  const perform = async (program: Program, plan: Plan) => (await open()).perform(program, plan)

  test.each(Object.entries(PARALLEL))("steps that have raced for a name in %s are not replayed", async (_, program) => {
    const { charged, ...result } = await perform(program, SWAPPED)
    expect([result, new Set(charged).size]).toMatchObject([{ ...REFUSED, wrong: [] }, charged.length])
  })

  test.each(Object.entries(ORDERLY))("steps of one name in %s are replayed at once", async (_, program) => {
    const { charged, millis, ...result } = await perform(program, SWAPPED)
    expect([result, new Set(charged).size, millis < 1000]).toMatchObject([DONE, charged.length, true])
  })

  test("with any timing, a run has only its own results or is a dead letter, and good names always replay", async () => {
    const { perform } = await open()
    const random = seeded(7)
    const pick = <A>(from: ReadonlyArray<A>): A => from[Math.floor(random() * from.length)]!
    for (const round of range(100)) {
      const [name, program] = pick(Object.entries({ ...PARALLEL, ...(random() < 0.3 && ORDERLY) }))
      const [size, isSteady, namesItems] = [pick([2, 3, 4]), random() < 0.5, random() < 0.25]
      const draw = (odd: ReadonlyArray<Lookup>) =>
        range(size).map(() => (!isSteady && random() < 0.4 ? pick(odd) : pick([10, 30, 70, 150])))
      const first = draw(["cached", "fails"])
      // A branch that is new on the retry and does not await cannot be told from the first turn of a loop.
      const plan = { lookups: [first, draw(first.includes("fails") ? [3000] : ["cached", 3000])], namesItems } as const
      const { status, wrong, charged } = await perform(program, plan)
      const about = `${round}, ${name}: ${JSON.stringify(plan)}`
      // A race that the first attempt did not show, or showed within one instant, is found out only by its second call.
      if (status === "completed" || (isSteady && new Set(first).size === size))
        expect([wrong, new Set(charged).size], about).toEqual([[], charged.length])
      if (namesItems ? name in PARALLEL : name in ORDERLY && isSteady) expect(status, about).toBe("completed")
    }
  })

  test("a loop whose order nothing shows is refused too", async () => {
    function* loop(shop: Shop): Generator<unknown, void> {
      for (const item of shop.items) yield compiled(serving(shop, item))
    }
    expect(await perform((shop) => compiled(loop(shop)), SWAPPED)).toMatchObject({ ...REFUSED, wrong: [] })
  })

  test("well-named steps in parallel fibers may each have a time-out", async () => {
    const program: Program = (shop) =>
      PARALLEL["Effect fibers"]({ ...shop, chargeEffect: (item) => Effect.timeout(shop.chargeEffect(item), "1 hour") })
    expect(await perform(program, { ...SWAPPED, namesItems: true })).toMatchObject(DONE)
  })

  test("a person's retry of the dead letter goes by the order of the calls", async () => {
    const { eva, perform } = await open()
    const { charged } = await perform(PARALLEL["Promise.all"], { lookups: [SWAPPED.lookups[0], SWAPPED.lookups[0]] })
    await eva.retryDeadLetter((await eva.dead())[0]!.id)
    await eva.advance("1 second")
    expect([await eva.dead(), charged]).toEqual([[], ["charge: 0", "charge: 1"]])
  })

  test("a race on a retry does no harm if its name is not yet on record", async () => {
    const lookups = [["fails", "fails"], SWAPPED.lookups[1]] as const
    expect(await perform(PARALLEL["Promise.all"], { lookups })).toMatchObject(DONE)
  })

  test("a branch that had not reached its step does not get the result of one that had", async () => {
    expect(await perform(PARALLEL["Promise.all"], overtaken(1000))).toMatchObject({ ...REFUSED, wrong: [] })
  })

  test("a branch that overtakes unseen, or by more than 2 seconds, makes a dead letter once the other comes", async () => {
    const { perform } = await open()
    expect(await perform(PARALLEL["code compiled for ES2016"], overtaken(10))).toMatchObject(REFUSED)
    expect(await perform(PARALLEL["Promise.all"], overtaken(3000))).toMatchObject(REFUSED)
  })

  test("the idempotency key of a step that threw does not go to a branch that overtakes it", async () => {
    const keys: Array<string> = []
    const program: Program = ({ ctx, items, lookUp }) =>
      Promise.all(
        items.map(async (item) => {
          await lookUp(item)
          await ctx.step("charge", ({ idempotencyKey }) => Promise.reject(new Error(`${keys.push(idempotencyKey)}`)))
        }),
      )
    expect([await perform(program, overtaken(10)), keys.length]).toMatchObject([REFUSED, 1])
  })

  test("steps that are named for their items are replayed at once in whichever worker takes them", async () => {
    const program = PARALLEL["a pool whose workers take their item after an await"]
    const { millis, ...result } = await perform(program, { ...SWAPPED, namesItems: true })
    expect([result, millis < 1000]).toMatchObject([{ ...DONE, charged: { length: 2 } }, true])
  })

  test("a step with a name of its own keeps its result when its lookup no longer awaits", async () => {
    const { perform } = await open()
    for (const program of Object.values(PARALLEL))
      expect(await perform(program, { lookups: [[10], ["cached"]] })).toMatchObject(DONE)
  })

  test("a loop goes on where it was when its lookups have come into a cache", async () => {
    const { perform } = await open()
    const lookups = [
      [10, 10, "fails"],
      ["cached", "cached", 10],
    ] as const
    for (const [name, program] of Object.entries(ORDERLY))
      expect(await perform(program, { lookups }), name).toMatchObject(DONE)
  })

  test("calls straight from the handler or straight after another call read no stack trace", async () => {
    const capture = vi.spyOn(Error, "captureStackTrace")
    onTestFinished(() => capture.mockRestore())
    const reads = () => capture.mock.calls.filter(([, above]) => above?.name === "readOrigin").length
    const { perform } = await open()
    await perform(async ({ ctx, items, charge, chargeEffect }) => {
      await Promise.all(items.map(async (item) => [await charge(item), await charge(item)]))
      await ctx.invoke({ target: { agent: "till" } })
      await Effect.runPromise(Effect.forEach(items, chargeEffect))
    }, SWAPPED)
    expect(reads()).toBe(0)
    await perform(async ({ lookUp, charge }) => [await lookUp(0), await charge(0), await charge(1)], SWAPPED)
    expect(reads()).toBe(2)
  })

  test("a program's own stack settings change nothing, and are left as they were", async () => {
    // oxlint-disable-next-line typescript/unbound-method -- it is only put back
    const { prepareStackTrace, stackTraceLimit } = Error
    onTestFinished(() => void Object.assign(Error, { prepareStackTrace, stackTraceLimit }))
    Object.assign(Error, { prepareStackTrace: () => "mine", stackTraceLimit: 0 })
    const result = await perform(inTurn, SWAPPED)
    expect([result, new Error("any").stack, Error.stackTraceLimit]).toMatchObject([DONE, "mine", 0])
  })

  /** Each item invokes after its lookup. */
  const invoking =
    (options: (item: number, attempt: number) => { name?: string; input?: string }): Program =>
    ({ ctx, items, lookUp }) =>
      Promise.all(
        items.map(async (item) => {
          await lookUp(item)
          return ctx.invoke({ target: { agent: "till" }, ...options(item, ctx.attempt) })
        }),
      )

  test("invocations of one name keep their answers in any order, and are refused if they raced and their inputs change", async () => {
    const { perform } = await open()
    const steady = invoking((item) => ({ name: "charge", input: `${item}` }))
    const changing = invoking((item, attempt) => ({ name: "charge", input: `${item}.${attempt}` }))
    expect(await perform(steady, SWAPPED)).toMatchObject({ output: ["0", "1"] })
    expect(await perform(steady, overtaken(10))).toMatchObject({ output: ["0", "1"] })
    expect(await perform(changing, SWAPPED)).toMatchObject(REFUSED)
    expect(await perform(changing, overtaken(10))).toMatchObject(REFUSED)
  })

  test("equal invocations keep their answers when the branches come in another order", async () => {
    const equal = invoking(() => ({}))
    expect(await perform(equal, SWAPPED)).toMatchObject({ output: [1, 2] })
  })
})

test.each(["waitFor", "sleep", "map"] as const)("a workflow's %s follows the rule for steps", async (method) => {
  let sleep: (millis: number) => Promise<void>
  const shop = defineWorkflow({
    retry: { delay: 0 },
    async run({ payload: isParallel }, ctx) {
      const call = async (item: number) => {
        await sleep(10 * item + 10)
        if (method === "waitFor") await ctx.waitFor("it", "/never", { timeout: 1 })
        else await (method === "sleep" ? ctx.sleep("it", 1) : ctx.map("it", [0], (_, own) => own.step("a", () => 1)))
      }
      if (isParallel) await Promise.all(range(2).map(call))
      else for (const item of range(2)) await call(item)
      if (ctx.attempt === 1) throw new Error("down")
    },
  })
  const services = (fakes: { sleep: typeof sleep }) => (({ sleep } = fakes), {})
  const eva = await createTestRuntime({ logLevel: "none", services, workflows: { shop } })
  onTestFinished(() => eva.close())
  const run = (input: boolean) => eva.until(eva.invoke({ target: { agent: "shop" }, input }))
  expect([await run(false), await run(true)]).toMatchObject([{ status: "completed" }, REFUSED])
})
