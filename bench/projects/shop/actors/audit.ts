import { defineActor } from "evabus"

export default defineActor({ on: "/orders/**", handle() {} })
