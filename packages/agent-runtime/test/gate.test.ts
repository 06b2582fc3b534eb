import { always, DECISIONS, never, once, RISKS, type Rules } from "@evabus/policy"
import { expect, test } from "vitest"
import { Gate, type PermissionRequest } from "../src/index.ts"

test("a verdict is as strict as its strictest layer, so that layers only tighten", async () => {
  let state = 1
  const pick = <A>(choices: ReadonlyArray<A>): A =>
    choices[(state = (state * 48_271) % 2_147_483_647) % choices.length]!
  const some = (names: ReadonlyArray<string>) =>
    Object.fromEntries(names.filter(() => pick([true, false, false])).map((name) => [name, pick(DECISIONS)]))
  const anyRules = (): Rules => ({
    tools: some(["*", "git*", "git_push", "pay"]),
    risk: some(RISKS),
    default: pick([undefined, ...DECISIONS]),
  })
  const rank = async (layers: Record<string, Rules>, petition: PermissionRequest): Promise<number> =>
    DECISIONS.indexOf((await new Gate(layers).judge(petition)).decision)

  for (let run = 0; run < 3000; run++) {
    const [project, agent, answer] = [anyRules(), anyRules(), pick([true, false, ...DECISIONS])]
    const bare = {
      name: pick(["git_push", "git_log", "pay", "constructor"]),
      risk: pick(RISKS),
      approvals: [],
      approvedBefore: pick([true, false]),
      uncertain: false,
    }
    const own = {
      ...bare,
      approvals: [pick([always(), once(), never(), () => Promise.resolve(answer)])],
      uncertain: pick([true, false]),
    }
    const alone = await Promise.all([rank({ project }, bare), rank({ agent }, bare), rank({}, own)])
    expect(await rank({ project, agent }, own), `run ${run}`).toBe(Math.max(...alone))
  }
})
