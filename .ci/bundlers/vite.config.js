export default {
  logLevel: "warn",
  ssr: { noExternal: true },
  build: { ssr: "main.ts", outDir: "../vite", target: "node22", emptyOutDir: true },
}
