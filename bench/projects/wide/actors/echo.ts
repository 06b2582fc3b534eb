import { defineActor } from "evabus"

export default defineActor({ handle: ({ payload }) => payload })
