import { createServer } from "node:http"
import type { PublishInput } from "evabus"

/** Parses each request's JSON, and answers with the receipt that `store` gives. */
export const answerOn = (
  port: string | undefined,
  store: (event: PublishInput, answer: (receipt: object) => void) => void,
): void => {
  createServer((request, response) => {
    const chunks: Array<Buffer> = []
    request.on("data", (chunk: Buffer) => chunks.push(chunk))
    request.on("end", () =>
      store(JSON.parse(Buffer.concat(chunks).toString()), (receipt) => {
        response.statusCode = 202
        response.setHeader("content-type", "application/json").end(JSON.stringify(receipt))
      }),
    )
  }).listen(Number(port), "127.0.0.1")
}
