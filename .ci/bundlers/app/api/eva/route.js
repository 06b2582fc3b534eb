import { tour } from "../../../tour.ts"

export const GET = async () => new Response(await tour())
