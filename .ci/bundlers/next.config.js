// The server in .next/standalone has only the files that Next.js saw a use for.
export default { output: "standalone" }
