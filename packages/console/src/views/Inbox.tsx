import { Inbox as InboxIcon } from "lucide-react"
import type { ReactNode } from "react"
import { usePoll } from "../Data.ts"
import { Empty, Header, Pager, Problem, When } from "../Parts.tsx"
import { href, useRoute } from "../Route.ts"
import { Request } from "./Request.tsx"

const PAGE_REQUESTS = 25

export const Inbox = (): ReactNode => {
  const { after } = useRoute().query
  const { data, error } = usePoll((eva) => eva.approvals.list({ after, limit: PAGE_REQUESTS }), [after])
  return (
    <>
      <Header title="Inbox" about="Approvals and questions from every session, oldest first." />
      <Problem error={error} />
      {data?.items.length === 0 && (
        <Empty icon={InboxIcon} title="Nothing waits for you">
          When a tool needs approval or an agent has a question, its turn waits here, for days if need be.
        </Empty>
      )}
      <div className="stack">
        {data?.items.map((request) => (
          <Request key={`${request.sessionId} ${request.requestId}`} sessionId={request.sessionId} request={request}>
            <span className="faint">
              <a href={href("sessions", { id: request.sessionId })}>{request.agent}</a> ·{" "}
              {request.tenant && `tenant ${request.tenant} · `}
              {request.key && `key ${request.key} · `}owner {request.owner} · <When time={request.time} />
            </span>
          </Request>
        ))}
        <Pager next={data?.next} />
      </div>
    </>
  )
}
