import { EvaError } from "@evabus/core"

export const conflict = (message: string): EvaError => new EvaError({ kind: "conflict", message })
