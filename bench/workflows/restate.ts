import type { Step } from "../harness/Job.ts"
import { withRestate } from "../steps/restate.ts"
import { measureOrders } from "./Workload.ts"

export const overHttp: Step = (job) =>
  withRestate(job, (http) =>
    measureOrders(job, async (caller, key, amount) => {
      // Its quickest way: two requests at once, the first of which answers with the run's output.
      const [output] = await Promise.all([
        http.send(caller, `/order/${key}/run`, null),
        http.send(`${caller} pays`, `/order/${key}/pay`, amount),
      ])
      return output
    }),
  )
