import { CapabilityName, invalid, parseFields, quote } from "@evabus/core"
import type { Rules } from "@evabus/policy"
import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import { type ActorDefinition, Generation } from "../define/ActorDefinition.ts"
import { expectFunction, Findings, oneOf, type Problem } from "../define/Checks.ts"
import {
  type Adapter,
  type AdapterType,
  type Call,
  type Capability,
  type CapabilitySettings,
  isCapability,
  type Provider,
} from "./Capability.ts"
import { Gate } from "./Gate.ts"
import { capabilityDefinition, settingParsers } from "./Serve.ts"

interface Sources {
  readonly capabilities?: Readonly<Record<string, Capability<unknown>>> | undefined
  readonly adapters?:
    | Readonly<Record<string, { readonly type: string; readonly capabilities?: object | undefined }>>
    | undefined
  readonly policy?: Rules | undefined
}

interface CompileOptions {
  readonly types: Readonly<Record<string, AdapterType<object, object>>>
  readonly dir: string
  readonly maxBytes: number
  readonly findings: Findings
}

/** A capability whose settings and providers are being collected from `capabilities` and `adapters`. */
interface Draft {
  /** Where it was first named. */
  readonly path: Problem["path"]
  readonly settings: Record<string, unknown>
  /** Where each setting was written. */
  readonly places: Map<string | number | undefined, Problem["path"]>
  readonly providers: Array<Provider>
}

const functionProvider = (call: Call): Provider => ({
  name: "execute",
  type: "function",
  open: Effect.succeed(call),
  probe: async () => "It is loaded.",
})

/** `adapter`, opened once for a generation however many capabilities it serves. */
const shared = (adapter: Adapter<object>): Adapter<object>["open"] => {
  const opened = new WeakMap<object, (offer: object, capability: string) => Call>()
  return Effect.gen(function* () {
    const generation = yield* Generation
    if (!opened.has(generation)) {
      opened.set(generation, yield* adapter.open)
      yield* Effect.addFinalizer(() => Effect.sync(() => opened.delete(generation)))
    }
    return opened.get(generation)!
  })
}

/** Checks `capabilities` and `adapters`, and makes a definition for each capability that they name. */
export const compileCapabilities = (
  sources: Sources,
  { types, dir, maxBytes, findings }: CompileOptions,
): Array<ActorDefinition> => {
  const parsers = settingParsers(maxBytes)
  const settingNames = Object.keys(parsers)
  const drafts = new Map<string, Draft>()
  const gather = (name: string, path: Problem["path"], written: object, defaults?: CapabilitySettings): Draft => {
    const draft: Draft = drafts.get(name) ?? { path, settings: { ...defaults }, places: new Map(), providers: [] }
    drafts.set(name, draft)
    for (const [setting, value] of Object.entries(written)) {
      if (!settingNames.includes(setting) || value === undefined) continue
      const earlier = draft.places.get(setting)?.join(".")
      const message = `${setting} holds for every provider of ${name}, and ${earlier} sets it too. Keep one.`
      if (earlier) findings.problems.push({ path: [...path, setting], message })
      draft.places.set(setting, path)
      draft.settings[setting] = value
    }
    return draft
  }

  for (const [name, capability] of findings.named("capabilities", sources.capabilities)) {
    const path = ["capabilities", name]
    findings.at(...path)(undefined, () => {
      if (!isCapability(capability)) throw invalid("This is not a capability. Make one with defineCapability.")
      if (!findings.isObject(path, capability.options, [...settingNames, "execute"])) return
      const { execute } = capability.options
      expectFunction("execute", execute)
      const { providers } = gather(name, path, capability.options)
      if (execute) providers.push(functionProvider(execute))
    })
  }

  for (const [name, config] of findings.named("adapters", sources.adapters)) {
    const path = ["adapters", name]
    const check = findings.at(...path)
    if (!findings.isObject(path, config)) continue
    const type = check("type", () => types[oneOf("type", config.type, Object.keys(types))])
    const { capabilities: offers = {} } = config
    if (!type || !findings.isObject([...path, "capabilities"], offers)) continue
    findings.isObject(path, config, ["type", "capabilities", ...type.options])
    const adapter = check(undefined, () => type.make(config, { name, dir }))
    const open = adapter && shared(adapter)
    const builtIn = new Map(Object.entries(adapter?.builtIn ?? {}))
    const written = new Map<string, unknown>(Object.entries(offers))
    if (adapter && builtIn.size + written.size === 0)
      findings.problems.push({ path, message: "This adapter serves nothing. Name what it does under capabilities." })

    for (const capability of new Set([...builtIn.keys(), ...written.keys()])) {
      const at = [...path, "capabilities", capability]
      const offer = written.get(capability) ?? {}
      if (!findings.isObject(at, offer, [...settingNames, ...type.offerOptions])) continue
      findings.at(...at)(undefined, () => adapter?.offer(offer, capability))
      // An adapter that is at fault has been reported, so its providers are never used.
      gather(capability, at, offer, builtIn.get(capability)).providers.push({
        name,
        type: config.type,
        open: Effect.map(
          Effect.suspend(() => open!),
          (serve) => serve(offer, capability),
        ),
        probe: (signal) => adapter!.probe(offer, capability, signal),
      })
    }
  }

  const gate = new Gate({ project: sources.policy })
  return [...drafts].flatMap(([name, { path, settings, places, providers }]) => {
    const own = new Findings()
    const parsed = own.parse<CapabilitySettings, typeof parsers>([], settings, parsers)
    for (const {
      path: [setting],
      message,
    } of own.problems)
      findings.problems.push({ path: [...(places.get(setting) ?? path), setting!], message })
    const definition = findings.at(...path)(undefined, () => {
      Schema.decodeSync(CapabilityName)(name)
      if (providers.length === 0)
        throw invalid(`Nothing provides ${quote(name)}. Give it an execute, or name it under an adapter.`)
      // A capability with a problem never runs. The defaults stand in, so that grants of it are not reported too.
      const checked = parsed ?? parseFields<CapabilitySettings, typeof parsers>(name, {}, parsers)
      return capabilityDefinition(name, settings, checked, providers, { gate, maxBytes })
    })
    return definition ?? []
  })
}
