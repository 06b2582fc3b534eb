model: local/bench
providers:
  local: { api: openai-chat, baseUrl: "${LONG_MODEL_URL}" }
