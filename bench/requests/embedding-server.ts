// The bare server around an embedded runtime: the daemon without its routes, limits and access checks.
// It runs in a project's folder. The first argument is the port.
import { createRequire } from "node:module"
import { join } from "node:path"
import type * as Evabus from "evabus"
import { answerOn } from "./Answering.ts"

const load = createRequire(join(process.cwd(), "main.js"))
const { createRuntime }: typeof Evabus = load("evabus")
const eva = await createRuntime({ data: ".eva", actors: { sink: load("./actors/sink.ts").default } })

answerOn(process.argv[2], (event, answer) => void eva.publish(event).then(answer))
