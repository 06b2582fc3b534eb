// These only print. Put your deploy system, chat and pager here, and give each the idempotency key that it is passed.
export default {
  versions: async (_service: string): Promise<Array<string>> => ["v42", "v41"],
  deploy: async (service: string, version: string): Promise<void> => console.log(`Deploy: ${service} ${version}`),
  ask: async (run: string, question: string): Promise<void> => console.log(`Chat: ${question} (${run})`),
  page: async (text: string): Promise<void> => console.log(`Pager: ${text}`),
}
