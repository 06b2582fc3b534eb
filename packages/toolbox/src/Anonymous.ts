import type { Principal } from "@evabus/core"

/** Everyone whom `none()` lets in has this ID, so nothing that belongs to one person may be kept under it. */
export const isAnonymous = ({ id }: Principal): boolean => id === "anonymous"
