// The server in .next/standalone has only the files that Next.js saw a use for. The build runs once, so a cache only costs time.
export default { output: "standalone", experimental: { turbopackFileSystemCacheForBuild: false } }
