import { didYouMean, EvaError, type Info, invalid, quote } from "@evabus/core"
import { setting } from "../../Folder.ts"
import { count, preview, table } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { show } from "../../Output.ts"
import { readInfo } from "./Info.ts"

interface Input extends Shared {
  readonly name: string | undefined
  readonly probe: boolean
}

type Listed = NonNullable<Info["capabilities"]>

const describe = (capabilities: Listed): Array<string> =>
  capabilities.length === 0
    ? ["There are no capabilities. Add one under adapters in eva.yaml, or in capabilities/."]
    : table([
        ["CAPABILITY", "PROVIDERS", "RISK", "GRANTED TO", "DESCRIPTION"],
        ...capabilities.map(({ name, providers, risk, idempotent, grantedTo, description = "" }) => [
          name,
          providers.map((provider) => `${provider.name} (${provider.type})`).join(", "),
          idempotent ? `${risk}, idempotent` : risk,
          grantedTo.join(", ") || "nobody",
          preview(description),
        ]),
      ])

const missing = (name: string, known: Listed = []): EvaError => {
  const hint = didYouMean(
    name,
    known.map((each) => each.name),
  )
  return new EvaError({ kind: "not_found", message: `There is no capability ${quote(name)}.${hint}` })
}

const probeFolder = async ({ dir, json, name }: Input): Promise<void> => {
  if (setting(dir, "EVA_URL") !== undefined)
    throw invalid("--probe looks from this machine and folder, and EVA_URL names a daemon. Unset it.")
  const probes = await (await import("@evabus/runtime")).probeProject(dir, name)
  if (name !== undefined && probes.length === 0) throw missing(name)
  await show(json, probes, () =>
    probes.length === 0
      ? describe([])
      : table(
          probes.map(({ capability, provider, ok, detail }) => [capability, provider, ok ? "ok" : "FAILED", detail]),
        ),
  )
  const failed = probes.filter(({ ok }) => !ok).length
  if (failed > 0) throw new EvaError({ kind: "unavailable", message: `${count(failed, "provider")} failed.` })
}

export const run = async (input: Input): Promise<void> => {
  if (input.probe) return probeFolder(input)
  const { capabilities = [] } = (await readInfo(input.dir)).info
  const chosen = capabilities.filter(({ name }) => name === (input.name ?? name))
  if (input.name !== undefined && chosen.length === 0) throw missing(input.name, capabilities)
  await show(input.json, chosen, describe)
}
