import { EvaError } from "@evabus/core"
import { parseDocument } from "./Document.ts"
import { readOperations } from "./Operations.ts"
import type { Job, Result } from "./Reading.ts"

export const runJob = ({ bytes, given }: Job): Result => {
  try {
    const { operations, dropped } = readOperations(parseDocument(new TextDecoder().decode(bytes)), given)
    return {
      operations: Array.from(operations.values(), ({ inputSchema, ...rest }) => ({
        ...rest,
        schema: JSON.stringify(inputSchema),
      })),
      dropped,
    }
  } catch (error) {
    return { problem: EvaError.from(error).message }
  }
}
