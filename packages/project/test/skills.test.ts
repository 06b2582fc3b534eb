import { expect, test } from "vitest"
import { optionsOf, tagged, unchecked } from "./Fixture.ts"

const description = "Use when: a refund is over 50 €, as in case #12"
const content = "# Refunds\n\n---\n\nname: not a key\n---\nAsk first."
const clean = `---\nname: refunds\ndescription: "${description}"\n---\n${content}\n`
const described = (written: string): string => clean.replace(`"${description}"`, written)

const skillsOf = async (files: Record<string, string>): Promise<unknown> =>
  (await optionsOf({ "instructions.md": "A", ...files }))["skills"]

test.each([
  ["a clean file", clean],
  ["a BOM and CRLF", `\ufeff${clean.replaceAll("\n", "\r\n")}`],
  ["blank lines and trailing spaces", `\n\n${clean.replace("---\n", "--- \n\n")}\n\n`],
  ["an unquoted colon and hash", described(description)],
  ["a description over two lines", described(description.replace(" a refund", "\n  a refund"))],
  ["a description under its key", described(`\n  ${description}`)],
  ["a no-break space after a key", clean.replace(` "${description}"`, `\u00a0${description}`)],
  ["a folded description", described(`>\n  ${description}`)],
  ["optional keys", clean.replace("name: refunds", "license: MIT\nmetadata:\n  author: a\nallowed-tools:\n  - Read")],
])("SKILL.md with %s loads whole", async (_, text) => {
  expect(await skillsOf({ "skills/refunds/SKILL.md": text })).toEqual({
    refunds: { _tag: "Skill", description, content, dir: expect.stringMatching(/é \w+.agent.skills.refunds$/u) },
  })
})

test("a skill in one file has no folder", async () => {
  expect(
    await skillsOf({ "skills/refunds.md": clean, "skills/b.ts": tagged("Skill"), "skills/README.md": "" }),
  ).toEqual({
    refunds: { _tag: "Skill", description, content },
    b: { _tag: "Skill" },
  })
})

test.each([
  [clean.slice(4), ":1: description must say"],
  [clean.replace("description", "Description"), ":1: description must say"],
  ["---\ndescription: a\n", ":1: the front matter never ends"],
  ["---\n---\n", ":1: description must say"],
  [described(""), ":3: description must say"],
  [described("a\n  b\nname: again"), ":5: this key is set twice"],
])("a skill that cannot be read is reported with its file and line: %#", async (text, start) => {
  await expect(skillsOf({ "skills/refunds/SKILL.md": text })).rejects.toThrow(`agent/skills/refunds/SKILL.md${start}`)
})

test("a folder without SKILL.md, and two skills of one name, are refused", async () => {
  await expect(skillsOf({ "skills/a/SKILLS.md": clean })).rejects.toThrow("agent/skills/a: this folder has no SKILL.md")
  await expect(skillsOf({ "skills/refunds/SKILL.md": clean, "skills/refunds.md": clean })).rejects.toThrow(
    "too. Rename",
  )
})

test("a key that has no effect is listed", async () => {
  const files = { "agent/instructions.md": "A", "agent/skills/a.md": "---\ndescription: a\nallowed-tools: Bash\n---" }
  expect((await unchecked(files)).ignored).toEqual([
    { file: "agent/skills/a.md", reason: expect.stringContaining('"allowed-tools" has no effect') },
  ])
})

test.each([
  ["refunds/SKILL.md", clean.replace("refunds", "acme-refunds"), "refunds", description, "its name on disk"],
  ["refunds/SKILL.md", described("a".repeat(1025)), "refunds", "a".repeat(1025), "loaded whole"],
  ["refunds.md", "# Money back\n\nAsk first.", "refunds", "Money back", "its first line"],
  ["a.md", '---\ndescription: "Refund" means: money\nx: 1\n---', "a", '"Refund" means: money', "no effect"],
  ["web/next.js/SKILL.md", "---\ndescription: a\n---", "next-js", "a", 'loaded as "next-js"'],
])(
  "an untidy skill with one clear reading is loaded, and its oddity listed: %#",
  async (file, text, name, said, remark) => {
    const definitions = await unchecked({ "agent/instructions.md": "A", [`agent/skills/${file}`]: text })
    expect(Reflect.get(definitions, "agents").agent.options.skills).toMatchObject({ [name]: { description: said } })
    expect(definitions.ignored).toMatchObject([{ reason: expect.stringContaining(remark) }])
  },
)
