/** What the actors have counted since `tally` was last asked. */
export const seen = { count: 0 }
