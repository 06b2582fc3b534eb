import { spawn } from "node:child_process"
import { once } from "node:events"
import { existsSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { expect, onTestFinished, test } from "vitest"
import { createRuntime, type Json, type Runtime } from "../src/index.ts"
import { folder, logged, payloads, range, recorder, start, startAt, until } from "./helpers.ts"

/** A pseudo-terminal at `path`, whose other end is the device. */
const plug = (path: string) => {
  const socat = spawn("socat", [`PTY,link=${path},rawer`, "STDIO"])
  const closed = once(socat, "close")
  const unplug = async (): Promise<void> => {
    socat.kill()
    await closed
  }
  onTestFinished(unplug)
  const device = { heard: "", say: (bytes: string | Buffer) => socat.stdin.write(bytes), unplug }
  socat.stdout.setEncoding("utf8").on("data", (text: string) => (device.heard += text))
  return device
}

const seen = async (eva: Runtime, what: string, count: number): Promise<Array<Json>> => {
  await until(async () => (await logged(eva, `/devices/scale/${what}`)).length >= count)
  return payloads(eva, `/devices/scale/${what}`)
}

test("lines become events, writing is a capability, and a device that is plugged in again is read again", async () => {
  const path = join(folder(), "tty")
  const capabilities = { "scale.write": { retry: { attempts: 1 } } }
  const eva = await start({
    adapters: { scale: { type: "serial", path, reconnect: 20, maxLineBytes: 20, capabilities } },
    actors: { recorder: recorder({ on: "/devices/**" }) },
  })
  const write = (input: unknown) => eva.invoke({ target: { capability: "scale.write" }, input })
  await seen(eva, "disconnected", 1)
  expect(await write("TARE")).toMatchObject({ error: { kind: "unavailable" } })

  const device = plug(path)
  await seen(eva, "connected", 1)
  const smile = Buffer.from("😀\n")
  device.say(Buffer.concat([Buffer.from(`12 g\r\n\r\n${"x".repeat(9000)}\nnext\n`), smile.subarray(0, 2)]))
  await seen(eva, "line", 2)
  device.say(Buffer.concat([smile.subarray(2), Buffer.from("cut")]))
  expect(await seen(eva, "line", 3)).toEqual(["12 g", "next", "😀"])
  expect(await seen(eva, "rejected", 1)).toEqual([{ reason: "A line is longer than 20 bytes." }])
  expect(await write("A\nB")).toMatchObject({ error: { kind: "invalid_argument" } })
  expect(await write("TARE")).toMatchObject({ status: "completed" })
  await until(() => device.heard === "TARE\n")

  await device.unplug()
  expect(await seen(eva, "disconnected", 2)).toMatchObject([{ path }, { path, unfinished: "cut" }])
  const again = plug(path)
  await seen(eva, "connected", 2)
  again.say("back\n")
  expect((await seen(eva, "line", 4)).at(-1)).toBe("back")
  const all = await payloads(eva, "/devices/**")
  await expect.poll(() => eva.state("recorder", "scale")).toEqual(all)
})

test("a burst of JSON lines arrives whole and in order, and closing frees the port", async () => {
  const path = join(folder(), "tty")
  const device = plug(path)
  for (const _ of range(2)) {
    const eva = await start({ adapters: { scale: { type: "serial", path, reconnect: 20, format: "json" } } })
    await seen(eva, "connected", 1)
    device.say(`oops\n${range(5000).join("\n")}\n`)
    expect(await seen(eva, "line", 5000)).toEqual(range(5000))
    expect(await seen(eva, "rejected", 1)).toMatchObject([{ line: "oops" }])
    await eva.close()
  }
})

test("a reload keeps the port open", async () => {
  const dir = folder()
  const device = plug(join(dir, "tty"))
  writeFileSync(join(dir, "eva.yaml"), "adapters:\n  scale: { type: serial, path: tty, reconnect: 20 }")
  await until(() => existsSync(join(dir, "tty")))
  await using eva = await createRuntime({ dir, logLevel: "none" })
  await seen(eva, "connected", 1)
  device.say("be")
  await eva.reload()
  device.say("tween\n")
  expect(await seen(eva, "line", 1)).toEqual(["between"])
  expect(await eva.invoke({ target: { capability: "scale.write" }, input: "ok" })).toMatchObject({
    status: "completed",
  })
  expect(await logged(eva, "/devices/**")).toHaveLength(2)
})

test("a line that was under way as the port opened is rejected, and not taken for a whole one", async () => {
  const path = join(folder(), "tty")
  const device = plug(path)
  const sending = setInterval(() => device.say("3"), 2)
  onTestFinished(() => clearInterval(sending))
  await until(() => existsSync(path))
  // On a clock that stands still, no delay of the first byte can pass for a silent device.
  const { eva } = await startAt(Date.now(), { adapters: { scale: { type: "serial", path } } })
  await seen(eva, "connected", 1)
  clearInterval(sending)
  device.say(" g\n1233 g\n")
  expect(await seen(eva, "line", 1)).toEqual(["1233 g"])
  expect(await seen(eva, "rejected", 1)).toMatchObject([{ line: expect.stringMatching(/^3+ g$/u) }])
})
