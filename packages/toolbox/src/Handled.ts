/** For a promise that a tool is handed. The tool may await it late or never, and its rejection must not end the process. */
export const handled = <A>(promise: Promise<A>): Promise<A> => {
  promise.catch(() => {})
  return promise
}
