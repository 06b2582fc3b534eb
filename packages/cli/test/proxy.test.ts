import { once } from "node:events"
import { createServer, request } from "node:http"
import { expect, onTestFinished, test } from "vitest"
import { startModelServer } from "../../adapter-models/test/servers/index.ts"
import { Project } from "./Project.ts"

/** Another way to write 127.0.0.1, which stands in for a host elsewhere. */
const ELSEWHERE = "[::ffff:7f00:1]"

/** A project whose model is elsewhere, and a proxy that passes every request on to that model's server. */
const setUp = async (): Promise<{ project: Project; address: string; proxied: Array<string> }> => {
  const server = await startModelServer("openai-chat", { apiKey: null })
  const proxied: Array<string> = []
  const proxy = createServer((incoming, response) => {
    const { method, headers, url = "" } = incoming
    proxied.push(`${new URL(url).hostname} ${headers["proxy-authorization"]}`)
    const onward = request(new URL(new URL(url).pathname, server.provider.baseUrl), { method, headers }, (answer) =>
      answer.pipe(response.writeHead(answer.statusCode ?? 502, answer.headers)),
    )
    incoming.pipe(onward)
  })
  await once(proxy.listen(0, "127.0.0.1"), "listening")
  onTestFinished(() => (proxy.close().closeAllConnections(), server.close()))
  const baseUrl = server.provider.baseUrl.replace("127.0.0.1", ELSEWHERE)
  const project = new Project({
    "eva.yaml": `model: far/qwen3\nproviders:\n  far: { api: openai-chat, baseUrl: "${baseUrl}" }`,
    "agents/a/instructions.md": "Help.",
  })
  return { project, address: `ann:pw@127.0.0.1:${Object(proxy.address()).port}`, proxied }
}

test("a model is called through the proxy, and this machine's own daemon is not", async () => {
  const { project, address, proxied } = await setUp()
  const env = { http_proxy: address, no_proxy: "" }
  await project.serve({ env })
  expect(await project.run(["chat", "a", "Hi"], { env })).toMatchObject({ code: 0, stdout: "ok\n" })
  expect(proxied).toEqual([`${ELSEWHERE} Basic ${btoa("ann:pw")}`])
})

test("a proxy in .env that is no URL is named, and not shown", async () => {
  const project = new Project({ ".env": "https_proxy=ftp://ann:hunter2@127.0.0.1" })
  const { stderr } = await project.run(["status"])
  expect(stderr).toContain("HTTPS_PROXY must be a URL")
  expect(stderr).not.toContain("hunter2")
})
