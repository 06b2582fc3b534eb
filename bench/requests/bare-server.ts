// Parses each request's JSON and answers with a receipt, but stores nothing. The first argument is the port.
import { createServer } from "node:http"

let seq = 0

createServer((request, response) => {
  const chunks: Array<Buffer> = []
  request.on("data", (chunk: Buffer) => chunks.push(chunk))
  request.on("end", () => {
    const { topic } = JSON.parse(Buffer.concat(chunks).toString())
    response.statusCode = 202
    response.setHeader("content-type", "application/json").end(JSON.stringify({ id: topic, seq: ++seq }))
  })
}).listen(Number(process.argv[2]), "127.0.0.1")
