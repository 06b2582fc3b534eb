import { once } from "node:events"
import { createServer } from "node:http"
import { connect } from "node:net"
import { getGlobalDispatcher, ProxyAgent, setGlobalDispatcher } from "undici"
import { expect, onTestFinished, test } from "vitest"
import { start, until } from "./Fakes.ts"
import { onDiscord, onFeishu, onSlack, onTelegram, posted, texts } from "./Platforms.ts"

test.each([
  ["Slack", () => onSlack(true)],
  ["Discord", onDiscord],
  ["Feishu", () => onFeishu(true)],
])("the socket of %s goes through the proxy that fetch uses", async (_, make) => {
  const fake = await make()
  const tunnels: Array<ReturnType<typeof connect>> = []
  const proxy = createServer().on("connect", (__, client) => {
    const onward = connect(Number(new URL(fake.api.url).port), "127.0.0.1")
    tunnels.push(onward)
    client.write("HTTP/1.1 200 OK\r\n\r\n")
    for (const end of [client, onward]) end.on("error", () => {})
    client.pipe(onward).pipe(client)
  })
  await once(proxy.listen(0, "127.0.0.1"), "listening")
  const direct = getGlobalDispatcher()
  setGlobalDispatcher(new ProxyAgent({ uri: `http://127.0.0.1:${Object(proxy.address()).port}`, proxyTunnel: true }))
  onTestFinished(() => {
    setGlobalDispatcher(direct)
    for (const tunnel of tunnels) tunnel.destroy()
    proxy.close()
  })
  const upgraded = once(fake.api.server, "upgrade")
  await fake.say(await start(fake.channel), 1, "hi")
  expect(await posted(fake, 0)).toBe("hi")
  expect(tunnels.map(({ localPort }) => localPort)).toContain((await upgraded)[1].remotePort)
})

test("a speaker on whom allow fails delays nobody's acknowledgement, and is asked about again", async () => {
  let isDown = true
  const allow = ({ id }: { id: string }): boolean => {
    if (id !== "7" && isDown) throw new Error("The directory is down.")
    return id !== "9"
  }
  const fake = await onTelegram(true, { allow })
  const eva = await start(fake.channel)
  await fake.say(eva, 1, "stranger", 9)
  await fake.say(eva, 2, "member", 8)
  await fake.say(eva, 3, "known", 7)
  isDown = false
  await until(() => expect(texts(fake).toSorted()).toEqual(["known", "member"]))
  expect((await eva.deadLetters()).items).toEqual([])
})
