// These only print. Put each customer's deploy system, chat and pager here, and give each the idempotency key that it is passed.
export default {
  of: (tenant: string | undefined) => ({
    versions: async (_service: string): Promise<Array<string>> => ["v42", "v41"],
    deploy: async (service: string, version: string): Promise<void> =>
      console.log(`${tenant}'s deploy: ${service} ${version}`),
    ask: async (run: string, question: string): Promise<void> => console.log(`${tenant}'s chat: ${question} (${run})`),
    page: async (text: string): Promise<void> => console.log(`${tenant}'s pager: ${text}`),
  }),
}
