import { join } from "node:path"
import { runApp } from "./server/app.ts"
import { standInModel } from "./server/stand-in.ts"

const { DATA = join(import.meta.dirname, ".eva"), HOST = "127.0.0.1", PORT = "3000", MODEL } = process.env

await runApp({ data: DATA, host: HOST, port: Number(PORT), model: MODEL ?? standInModel() })
