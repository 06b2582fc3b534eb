import type { JsonSchema } from "@evabus/session"
import { expect, test } from "vitest"
import { quirksOf } from "../src/Quirks.ts"
import { toolSchema } from "../src/ToolSchema.ts"

const object = (properties: JsonSchema, more: JsonSchema = {}): JsonSchema => ({ type: "object", properties, ...more })
const text = { type: "string" }

test.each<[string, JsonSchema, JsonSchema]>([
  [
    "a pattern is described",
    { ...text, description: "A code.", pattern: "\\d{3}" },
    { ...text, description: "A code. Must match /\\d{3}/." },
  ],
  [
    "a large bound is described",
    { ...text, minLength: 2, maxLength: 5000 },
    { ...text, minLength: 2, description: "Its maxLength is 5000." },
  ],
  ["a constant is an enum", { const: "add" }, { ...text, enum: ["add"] }],
  [
    "a closed tuple has no boolean schema",
    { type: "array", prefixItems: [true], items: false },
    { type: "array", prefixItems: [{}], items: {} },
  ],
  [
    "a forbidden property is left out",
    object({ no: false, pattern: true }, { additionalProperties: false }),
    object({ pattern: {} }, { additionalProperties: false }),
  ],
  ["a reference to nothing allows anything", { $ref: "other.json", description: "X" }, { description: "X" }],
  ["a type that is none is dropped", { type: "file" }, {}],
  ["data is left alone", { default: { pattern: "a", $ref: "#" } }, { default: { pattern: "a", $ref: "#" } }],
])("%s", (_, given, expected) => {
  expect(toolSchema(object({ x: given }), quirksOf("qwen3"))).toEqual(object({ x: expected }))
})

test("every reference points into $defs, also one to the root, into a union or to a name that is taken", () => {
  const given = object(
    {
      a: { $ref: "#/definitions/a%20b/properties/A", description: "Kept" },
      b: { $ref: "#/$defs/A" },
      c: { $ref: "#/anyOf/0/properties/d" },
      self: { $ref: "#" },
    },
    {
      definitions: { "a b": object({ A: text }), unused: text },
      $defs: { A: { type: "integer" } },
      anyOf: [object({ d: { const: 1 } })],
    },
  )
  const { properties, $defs, definitions } = toolSchema(given, quirksOf("qwen3"))
  const references = {
    a: { $ref: "#/$defs/A", description: "Kept" },
    b: { $ref: "#/$defs/A2" },
    c: { $ref: "#/$defs/d" },
    self: { $ref: "#/$defs/Root" },
  }
  expect([properties, definitions]).toEqual([expect.objectContaining(references), undefined])
  expect($defs).toEqual({
    A: text,
    A2: { type: "integer" },
    d: { type: "number", enum: [1] },
    Root: expect.objectContaining({ properties: references }),
  })
})

test("the properties that a union's branches share reach Kimi in each branch", () => {
  const given = object({ x: object({ id: text }, { oneOf: [{ properties: { a: text } }, { required: ["id"] }] }) })
  expect(toolSchema(given, quirksOf("kimi-k3"))).toEqual(
    object({ x: { anyOf: [object({ id: text, a: text }), object({ id: text }, { required: ["id"] })] } }),
  )
})

test("Kimi gets a type on every node, a union's type in its branches, and nothing beside a reference", () => {
  const given = object(
    {
      kind: { enum: ["a", "b"] },
      either: { ...text, description: "Either", anyOf: [{ format: "uuid" }, { format: "email" }] },
      tree: { $ref: "#/$defs/Tree", description: "The top" },
      any: { description: "Anything" },
    },
    { $defs: { Tree: { properties: { left: { $ref: "#/$defs/Tree" } } } } },
  )
  const left = { left: { $ref: "#/$defs/Tree2" } }
  expect(toolSchema(given, quirksOf("moonshotai/kimi-k2.6"))).toEqual(
    object(
      {
        kind: { ...text, enum: ["a", "b"] },
        either: {
          description: "Either",
          anyOf: [
            { ...text, format: "uuid" },
            { ...text, format: "email" },
          ],
        },
        tree: { $ref: "#/$defs/Tree" },
        any: { description: "Anything", type: expect.arrayContaining(["string", "object", "null"]) },
      },
      { $defs: { Tree: object(left, { description: "The top" }), Tree2: object(left) } },
    ),
  )
})
