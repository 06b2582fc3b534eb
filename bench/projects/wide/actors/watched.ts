import { defineActor } from "evabus"

export default defineActor({ on: "/watched", state: 0, handle: (_, ctx) => ctx.state++ })
