// Packages that are loaded at their first use. This file is published as it is, since a `require` with a written name is
// the one way to load that is lazy, synchronous and seen by every bundler. A bundler lets a package be absent only if its
// `require` has a `try` of its own.

exports.dependencies = {
  ajv: () => require("ajv"),
  "ajv/dist/2020": () => require("ajv/dist/2020"),
  "@pydantic/genai-prices": () => require("@pydantic/genai-prices"),
}

// Each optional peer gives its exports, or the error that loading it threw.
// prettier-ignore
exports.peers = {
  "@a2a-js/sdk": () => { try { return require("@a2a-js/sdk") } catch (error) { return error } },
  "@a2a-js/sdk/client": () => { try { return require("@a2a-js/sdk/client") } catch (error) { return error } },
  "@a2a-js/sdk/errors": () => { try { return require("@a2a-js/sdk/errors") } catch (error) { return error } },
  "@a2a-js/sdk/server": () => { try { return require("@a2a-js/sdk/server") } catch (error) { return error } },
  "@anthropic-ai/sdk": () => { try { return require("@anthropic-ai/sdk") } catch (error) { return error } },
  "@google/genai": () => { try { return require("@google/genai") } catch (error) { return error } },
  "@larksuiteoapi/node-sdk": () => { try { return require("@larksuiteoapi/node-sdk") } catch (error) { return error } },
  "@slack/socket-mode": () => { try { return require("@slack/socket-mode") } catch (error) { return error } },
  openai: () => { try { return require("openai") } catch (error) { return error } },
  serialport: () => { try { return require("serialport") } catch (error) { return error } },
}
