import { encodeGguf, type Tensor } from "./Gguf.ts"

const [START, END] = ["<|im_start|>", "<|im_end|>"]

/**
 * The model's replies, token by token. The chat template ends the prompt with the first token of one of them. No token
 * may be in two, since each has one successor.
 */
const REPLIES = {
  call: ["<|call|>", "<tool_call>", '\n{"name": "weather", "arguments": {"city": "Os', 'lo"}}\n', "</tool_call>", END],
  answer: ["<|answer|>", "Oslo ", "is ", "sunny.", END],
  endless: ["<|endless|>", "tick ", "tock ", "tick "],
}

/**
 * Qwen's layout, from which llama.cpp works out how calls are written. A message that ends in "forever" gets the endless
 * reply. A tool's result and a transcript to summarise get the answer, and any other message gets the call.
 */
const TEMPLATE = [
  `{% if tools %}${START}system\n<tools>{% for tool in tools %}\n{{ tool | tojson }}{% endfor %}\n</tools>${END}\n{% endif %}`,
  `{% for message in messages %}${START}{{ message.role }}\n`,
  `{% if message.role == "assistant" %}<|call|>{% endif %}{{ message.content or "" }}`,
  `{% for call in message.tool_calls or [] %}<tool_call>\n`,
  `{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}\n</tool_call>{% endfor %}`,
  `${END}\n{% endfor %}`,
  `{% if add_generation_prompt %}${START}assistant\n<|call|>{% set last = messages[-1] %}`,
  `{% if (last.content or "").endswith("forever") %}<|endless|>`,
  `{% elif last.role == "tool" or (last.content or "").startswith("User:") or (last.content or "").startswith("Summary") %}<|answer|>{% endif %}{% endif %}`,
].join("")

const UNKNOWN = "<unk>"
/** Any text can be spelt with these, so a prompt has about one token for each byte. */
const BYTES = Array.from({ length: 256 }, (_, byte) => `<0x${Buffer.of(byte).toString("hex").toUpperCase()}>`)
const TOKENS = [...new Set([UNKNOWN, START, END, " ", ...BYTES, ...Object.values(REPLIES).flat()])]

const TOKEN_TYPE = { normal: 1, unknown: 2, control: 3, userDefined: 4, byte: 6 }
const typeOf = (token: string): number => {
  if (token === UNKNOWN) return TOKEN_TYPE.unknown
  if (BYTES.includes(token)) return TOKEN_TYPE.byte
  if (token.startsWith("<|")) return TOKEN_TYPE.control
  return token.startsWith("<") ? TOKEN_TYPE.userDefined : TOKEN_TYPE.normal
}

/** The tokens of the replies have a dimension each. All others share the first. */
const SCRIPTED = [UNKNOWN, ...new Set(Object.values(REPLIES).flat())]
const WIDTH = 32
/** So far above the others that no temperature picks another token. */
const CERTAIN = 20

const successorOf = (token: string | undefined): string => {
  const reply = Object.values(REPLIES).find((tokens) => token && tokens.includes(token))
  return (token && reply?.[reply.indexOf(token) + 1]) ?? END
}

const matrix = (rows: number, valueAt: (row: number, column: number) => number = () => 0): Tensor => ({
  shape: [WIDTH, rows],
  values: Float32Array.from({ length: rows * WIDTH }, (_, index) => valueAt(Math.floor(index / WIDTH), index % WIDTH)),
})
const ones: Tensor = { shape: [WIDTH], values: new Float32Array(WIDTH).fill(1) }

/**
 * A Llama of one layer whose weights are all zero, so that the next token depends only on the last. A real llama.cpp
 * server then plays a script through its own templates, grammars and streams.
 */
export const tinyModel = (): Buffer =>
  encodeGguf(
    {
      "general.architecture": "llama",
      "llama.context_length": { uint32: 65_536 },
      "llama.embedding_length": { uint32: WIDTH },
      "llama.feed_forward_length": { uint32: WIDTH },
      "llama.block_count": { uint32: 1 },
      "llama.attention.head_count": { uint32: 1 },
      "llama.attention.layer_norm_rms_epsilon": { float32: 1e-6 },
      "tokenizer.chat_template": TEMPLATE,
      "tokenizer.ggml.model": "llama",
      // SentencePiece has its own sign for a space.
      "tokenizer.ggml.tokens": { strings: TOKENS.map((token) => token.replaceAll(" ", "▁")) },
      "tokenizer.ggml.token_type": { int32s: TOKENS.map(typeOf) },
      "tokenizer.ggml.bos_token_id": { uint32: TOKENS.indexOf(START) },
      "tokenizer.ggml.eos_token_id": { uint32: TOKENS.indexOf(END) },
      "tokenizer.ggml.add_bos_token": false,
      "tokenizer.ggml.add_space_prefix": false,
    },
    {
      "token_embd.weight": matrix(TOKENS.length, (row, column) =>
        Number(column === Math.max(0, SCRIPTED.indexOf(TOKENS[row]!))),
      ),
      ...Object.fromEntries(
        ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"].map((name) => [
          `blk.0.${name}.weight`,
          matrix(WIDTH),
        ]),
      ),
      "blk.0.attn_norm.weight": ones,
      "blk.0.ffn_norm.weight": ones,
      "output_norm.weight": ones,
      "output.weight": matrix(TOKENS.length, (row, column) =>
        TOKENS[row] === successorOf(SCRIPTED[column]) ? CERTAIN : 0,
      ),
    },
  )
