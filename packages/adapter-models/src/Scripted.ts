import {
  asGiven,
  EvaError,
  ifGiven,
  invalid,
  type Json,
  parseCount,
  parseFields,
  type ReplyPart,
  type Usage,
} from "@evabus/core"
import {
  carriesToolFiles,
  type Model,
  type ModelMessage,
  type ModelRequest,
  parsePrices,
  type Prices,
  type ToolResultMessage,
} from "@evabus/session"

export interface ScriptedCall {
  readonly name: string
  /** `{}` when absent. */
  readonly input?: Json
  readonly id?: string
  /** Raw text in place of `input`, to play a model that writes broken JSON. */
  readonly arguments?: string
}

/** One reply. A string is its text. */
export type Step =
  | string
  | {
      readonly text?: string
      readonly reasoning?: string
      readonly toolCalls?: ReadonlyArray<ScriptedCall>
      /** No tokens, when absent. */
      readonly usage?: Usage
    }

export interface ScriptRequest extends ModelRequest {
  /** The text of the newest user message. */
  readonly lastText: string
  /** The results that end the history, if any do. The files that they attached are in the message after them. */
  readonly toolResults: ReadonlyArray<ToolResultMessage>
}

/** A list is indexed by the number of replies in the history, so it keeps no state and survives a restart. */
export type Script = ReadonlyArray<Step> | ((request: ScriptRequest) => Step | Promise<Step>)

export interface ScriptOptions {
  /** The model's ID is `scripted/<label>`. */
  readonly label?: string
  /** In tokens. */
  readonly contextWindow?: number
  /** Lets a test try budgets. */
  readonly prices?: Prices
}

const DEFAULT_CONTEXT_WINDOW_TOKENS = 200_000

const countReplies = (messages: ReadonlyArray<ModelMessage>): number =>
  messages.reduce((count, { role }) => count + (role === "assistant" ? 1 : 0), 0)

const describe = (request: ModelRequest): ScriptRequest => {
  const isOwn = (message: ModelMessage, index: number): boolean =>
    request.messages[index - 1]?.role !== "tool" || !carriesToolFiles(message)
  const newest = request.messages.findLast((message, index) => message.role === "user" && isOwn(message, index))
  const asked = newest?.role === "user" ? newest.content : []
  const last = request.messages.findLast(isOwn)
  return {
    ...request,
    lastText: asked.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n"),
    toolResults: last?.role === "tool" ? last.results : [],
  }
}

const nextStep = async (id: string, script: Script, request: ModelRequest): Promise<Step> => {
  if (typeof script === "function") return script(describe(request))
  const replies = countReplies(request.messages)
  const step = script[replies]
  if (step !== undefined) return step
  throw invalid(`The script of ${id} has run out: it was asked for reply ${replies + 1} and has ${script.length}.`)
}

const unlessAborted = <A>(signal: AbortSignal, work: () => Promise<A>): Promise<A> =>
  new Promise((resolve, reject) => {
    const abort = (): void => reject(new EvaError({ kind: "cancelled", message: "The model call was cancelled." }))
    if (signal.aborted) return abort()
    signal.addEventListener("abort", abort)
    work()
      .then(resolve, (thrown) => reject(EvaError.from(thrown)))
      .finally(() => signal.removeEventListener("abort", abort))
  })

/** A model that plays a script, for tests and for trying evabus without a key. Text streams word by word. */
export const scriptedModel = (script: Script, options: ScriptOptions = {}): Model => {
  if (typeof script !== "function" && !Array.isArray(script)) {
    throw invalid("scriptedModel takes a list of steps, or a function that returns one.")
  }
  const { label, contextWindow, prices } = parseFields("The second argument of scriptedModel", options, {
    label: (given) => given ?? "model",
    contextWindow: (tokens) => parseCount("contextWindow", tokens ?? DEFAULT_CONTEXT_WINDOW_TOKENS),
    prices: ifGiven(parsePrices),
  })
  const id = `scripted/${label}`
  return {
    id,
    contextWindowTokens: contextWindow,
    prices,
    async generate(request, { signal, onDelta }) {
      const given = await unlessAborted(signal, () => nextStep(id, script, request))
      const step = typeof given === "string" ? { text: given } : given
      parseFields(`A step of ${id} that is not a string`, step, {
        text: asGiven,
        reasoning: asGiven,
        toolCalls(calls) {
          if (!Array.isArray(calls ?? [])) throw invalid(`The toolCalls of a step of ${id} must be a list.`)
        },
        usage: asGiven,
      })
      const content: Array<ReplyPart> = []
      for (const type of ["reasoning", "text"] as const) {
        const text = step[type]
        if (!text) continue
        if (typeof text !== "string") throw invalid(`The ${type} of a step of ${id} must be a string.`)
        for (const word of text.split(/(?<=\s)(?=\S)/u)) onDelta(type, word)
        content.push({ type, text })
      }
      for (const [index, call] of (step.toolCalls ?? []).entries()) {
        parseFields(`A tool call of ${id}`, call, { name: asGiven, input: asGiven, id: asGiven, arguments: asGiven })
        content.push({
          type: "tool-call",
          id: call.id ?? `call_${countReplies(request.messages) + 1}_${index + 1}`,
          name: call.name,
          arguments: call.arguments ?? JSON.stringify(call.input === undefined ? {} : call.input),
        })
      }
      return { content, finish: "stop", usage: step.usage ?? { input: 0, output: 0 } }
    },
  }
}

/** `scripted/echo`: what an agent runs on before it has a real model. */
export const echoModel = (): Model =>
  scriptedModel(({ lastText }) => `I am a scripted model, not a real one. You said: ${lastText}`, {
    label: "echo",
    prices: { input: 0, output: 0 },
  })
