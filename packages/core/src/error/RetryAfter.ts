/** The wait that an HTTP `Retry-After` header asks for, which is a number of seconds or a date. */
export const retryAfterMillis = (header: string | null | undefined, nowMillis: number): number | undefined => {
  if (!header) return undefined
  const seconds = Number(header)
  // oxlint-disable-next-line no-restricted-globals -- parsing a date reads no clock
  const millis = Number.isNaN(seconds) ? Date.parse(header) - nowMillis : seconds * 1000
  return Number.isFinite(millis) ? Math.max(0, Math.ceil(millis)) : undefined
}
