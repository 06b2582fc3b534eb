// Written by "eva types", and kept current by "eva dev" and "eva build". Commit it, and do not edit it.
import "evabus"

declare module "evabus" {
  interface Register {
    definitions: {
      "billing.charge": typeof import("./actors/billing/charge.ts").default
      "capability:text.count": typeof import("./capabilities/text/count.ts").default
      countdown: typeof import("./actors/countdown.ts").default
      desk: typeof import("./actors/desk.ts").default
      fulfil: typeof import("./workflows/fulfil.ts").default
      mailer: unknown
      ping: typeof import("./actors/ping.ts").default
      plain: import("evabus").Agent<never, unknown, string>
      pong: typeof import("./actors/pong.ts").default
      triage: typeof import("./agents/triage/agent.ts").default
    }
  }
}
