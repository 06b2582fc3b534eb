import type { WaitingInput } from "@evabus/core"
import { Inbox as InboxIcon } from "lucide-react"
import type { ReactNode } from "react"
import { Filters, TENANT } from "../parts/Filters.tsx"
import { List } from "../parts/List.tsx"
import { Empty, Header } from "../parts/Parts.tsx"
import { useRoute } from "../Route.ts"
import { Request } from "./Request.tsx"

const PAGE_REQUESTS = 25

const idOf = ({ sessionId, requestId }: WaitingInput): string => `${sessionId} ${requestId}`

export const Inbox = (): ReactNode => {
  const { tenant } = useRoute().query
  return (
    <>
      <Header title="Inbox" about="Approvals and questions from every session, oldest first.">
        <Filters fields={[TENANT]} />
      </Header>
      <List
        name={["requests", tenant]}
        read={(eva, after) => eva.approvals.list({ tenant, after, limit: PAGE_REQUESTS })}
        steadyBy={idOf}
        empty={
          <Empty icon={InboxIcon} title={tenant ? `Nothing of ${tenant} waits for you` : "Nothing waits for you"}>
            When a tool needs approval or an agent has a question, its turn waits here, for days if need be.
          </Empty>
        }
      >
        {(requests, gone) =>
          requests.map((request) => (
            <Request
              key={idOf(request)}
              request={request}
              from={request}
              settled={gone.has(request) ? "Settled elsewhere." : undefined}
            />
          ))
        }
      </List>
    </>
  )
}
