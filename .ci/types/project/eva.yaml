model: local/none
providers:
  local: { api: openai-chat, baseUrl: "http://127.0.0.1:1/v1" }
workers:
  mailer: { on: /mail/* }
