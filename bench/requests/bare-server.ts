// Stores nothing. The first argument is the port.
import { answerOn } from "./Answering.ts"

let seq = 0

answerOn(process.argv[2], ({ topic }, answer) => answer({ id: topic, seq: ++seq }))
