import { defineActor, EvaError } from "evabus"

export default defineActor({
  on: "/refunds/asked",
  handle() {
    throw new EvaError({ kind: "invalid_argument", message: "The card has expired." })
  },
})
