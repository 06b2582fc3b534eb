import { EvaError, type InvokeInput } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { pretty } from "../../Format.ts"
import { parseJsonArgument, parseTimeout, type Shared } from "../../Input.ts"
import { print } from "../../Output.ts"
import { stopSignal } from "../../Signals.ts"

interface Input extends Shared {
  readonly target: string
  readonly input: string | undefined
  readonly key: string | undefined
  readonly tenant: string | undefined
  readonly id: string | undefined
  readonly timeout: string | undefined
  readonly replyTo: string | undefined
}

export const run = ({ dir, json, target, input, key, tenant, id, timeout, replyTo }: Input): Promise<void> => {
  const request: InvokeInput = {
    target: target.startsWith("/") ? { topic: target } : { agent: target },
    input: parseJsonArgument("The input", input),
    key,
    tenant,
    requestId: id,
    timeoutMs: parseTimeout(timeout),
    replyTo,
  }
  return withDaemon(dir, async (eva) => {
    const signal = stopSignal()
    // No actor shares a name with a capability, and a name that is not found has stored nothing.
    const response = await eva.invoke(request, { signal }).catch((error: unknown) => {
      if (EvaError.from(error).kind !== "not_found" || target.startsWith("/")) throw error
      return eva.invoke({ ...request, target: { capability: target } }, { signal }).catch((other: unknown) => {
        throw EvaError.from(other).kind === "not_found" ? error : other
      })
    })
    if (json) await print(JSON.stringify(response))
    else if (response.status === "completed") await print(pretty(response.output))
    else if (response.status === "accepted") await print(`Accepted ${response.requestId}`)
    if ("error" in response) throw new EvaError(response.error)
  })
}
