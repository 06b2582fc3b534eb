import { defineSandbox } from "eve/sandbox"
import { HostSandbox } from "eve/sandbox/host"

// No tool opens it. It is named because eve's default sandbox looks for a Docker daemon.
export const environment = HostSandbox.environment()
export default defineSandbox(() => environment.open())
