import { createClient } from "@evabus/client"
import { expect, onTestFinished, test } from "vitest"
import { Project, type Running } from "../../cli/test/Project.ts"
import { freePort } from "../../runtime/test/ports.ts"
import type { Reachable } from "./Fakes.ts"
import { type Fake, PLATFORMS, posted, texts } from "./Platforms.ts"

/** A channel whose process kills itself when the message "early" is heard, or "stored" is on disk, if DIE names it. */
const dying = ({ platform, options }: Fake["recipe"]): string => `
  import { ${platform} } from "evabus/chat"

  let heard
  const dieAt = (moment) => heard === moment && process.env.DIE === moment && process.kill(process.pid, "SIGKILL")
  const inbound = ({ text }) => ((heard = text.replace("/ask ", "")), void dieAt("early"))
  const watched = (handle) => (...given) => handle(...given).finally(() => dieAt("stored"))
  const channel = ${platform}({ ...${JSON.stringify(options)}, inbound })
  const { routes, connect } = channel.options
  Object.assign(channel.options, {
    routes: routes.map((route) => ({ ...route, handle: watched(route.handle) })),
    connect: connect && ((held) => connect({ ...held, handle: watched(held.handle) })),
  })
  export default channel`

/** It answers only in the last process, so that no kill falls into a post. */
const AGENT = `
  import { defineAgent, scriptedModel } from "evabus"
  export default defineAgent({ model: scriptedModel(({ lastText }) => (process.env.DIE ? new Promise(() => {}) : lastText)) })`

test.each(PLATFORMS)(
  "$name: kill -9 before a message is stored, before its acknowledgement and after it loses and doubles nothing",
  async ({ name, make, holds }) => {
    const [fake, port, token] = [await make(), await freePort(), "operator-token-of-the-test"]
    const project = new Project({ "agent/agent.ts": AGENT, "agent/channels/chat.ts": dying(fake.recipe) })
    const url = `http://127.0.0.1:${port}`
    const client = createClient({ url, token })
    onTestFinished(() => client.close())
    const daemon: Reachable = {
      events: (query) => client.events(query),
      fetch: async (request) =>
        fetch(url + new URL(request.url).pathname, {
          method: "POST",
          headers: request.headers,
          body: await request.text(),
        }),
    }
    const serve = async (moment: string): Promise<Running> => {
      const running = project.start(["serve", "--port", `${port}`], { env: { DIE: moment, EVA_TOKEN: token } })
      const { output } = running
      await expect.poll(() => output.stdout + output.stderr).toContain("Listening on")
      return running
    }
    // These fakes bring an unacknowledged message again by themselves. For the rest, the test does.
    const repeats = holds && !name.startsWith("onebot")

    let running = await serve("early")
    for (const [id, moment, next] of [
      [1, "early", "stored"],
      [2, "stored", "never"],
    ] as const) {
      const sent = fake.say(daemon, id, moment).catch(() => {})
      await running.ended
      expect(running.child.signalCode).toBe("SIGKILL")
      running = await serve(next)
      await (repeats ? sent : fake.say(daemon, id, moment))
    }
    await fake.say(daemon, 3, "acknowledged")
    running.child.kill("SIGKILL")
    await running.ended

    await serve("")
    await fake.say(daemon, 4, "end")
    await posted(fake, 3)
    expect(texts(fake)).toEqual(["early", "stored", "acknowledged", "end"])
    expect((await client.deadLetters()).items).toEqual([])
  },
)
