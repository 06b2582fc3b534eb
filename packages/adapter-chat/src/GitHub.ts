import { githubSignature, required } from "@evabus/channel"
import { isEvaError, parseFields } from "@evabus/core"
import * as Schema from "effect/Schema"
import { bridge, type ChatChannel } from "./Bridge.ts"
import { callJson, postJson } from "./Http.ts"
import { baseUrl, type ChatOptions, chatParsers } from "./Options.ts"
import { jsonOrPayload, parser } from "./Platform.ts"
import { BUTTON } from "./Requests.ts"
import { fenced, inertMarkdown } from "./Text.ts"

/** A comment holds 65,536 characters, and escaping makes at most five of one. */
const MAX_PART_CHARACTERS = 12_000
const INSIDERS = ["OWNER", "MEMBER", "COLLABORATOR"]
/** Marks our own comments. With a personal token they come from an ordinary user, and must not be answered. */
const SIGNATURE = "<!-- evabus -->"

export interface GitHubOptions extends ChatOptions {
  /** A function suits an app, whose installation tokens expire. */
  readonly token: string | undefined | ((repository: string) => string | Promise<string>)
  readonly webhookSecret: string | undefined
  /** The name that people mention, without the `@`. */
  readonly username: string | undefined
  readonly apiUrl?: string | undefined
}

const Repository = Schema.String.check(Schema.isPattern(/^[\w-]+\/(?!\.\.?$)[\w.-]+$/u))
const Target = Schema.Struct({ repository: Repository, issue: Schema.Int })
const parseTarget = parser(`A GitHub target, { repository: "owner/name", issue },`, Target)

const Numbered = Schema.optional(Schema.Struct({ number: Schema.Int }))
const parseComment = parser(
  "The delivery",
  Schema.Struct({
    action: Schema.String,
    repository: Schema.Struct({ full_name: Repository }),
    issue: Numbered,
    pull_request: Numbered,
    comment: Schema.Struct({
      id: Schema.Int,
      in_reply_to_id: Schema.optional(Schema.NullOr(Schema.Int)),
      body: Schema.String,
      author_association: Schema.String,
      user: Schema.Struct({ id: Schema.Int, login: Schema.String, type: Schema.String }),
    }),
  }),
)

const parseReaction = parser("The reaction", Schema.Struct({ id: Schema.Int }))

/**
 * Mentions in the comments of issues, pull requests and reviews. Without `allow`, it hears only a repository's insiders. Images
 * in comments stay links.
 */
export const github = (options: GitHubOptions): ChatChannel<typeof Target.Type> => {
  const {
    token,
    webhookSecret,
    username,
    apiUrl: api,
  } = parseFields("github", options, {
    ...chatParsers,
    token: (given) => (typeof given === "function" ? given : required("The token of github", given)),
    webhookSecret: (given) => required("The webhookSecret of github", given),
    username: (given) => required("The username of github", given).replace(/^@/u, ""),
    apiUrl: (url) => baseUrl("The apiUrl of github", url ?? "https://api.github.com"),
  })

  const headersFor = async (repository: string): Promise<Record<string, string>> => ({
    authorization: `Bearer ${typeof token === "string" ? token : await token(repository)}`,
    accept: "application/vnd.github+json",
  })

  /** A webhook calls a member whose membership is private a `CONTRIBUTOR`, or `NONE`. */
  const isCollaborator = async (repository: string, login: string): Promise<boolean> => {
    const url = `${api}/repos/${repository}/collaborators/${encodeURIComponent(login)}`
    return callJson("GitHub", url, { headers: await headersFor(repository) }).then(
      () => true,
      (error: unknown) => (isEvaError(error) && error.context?.["status"] === 404 ? false : Promise.reject(error)),
    )
  }

  return bridge(
    {
      name: "github",
      maxCharacters: MAX_PART_CHARACTERS,
      hasTables: true,
      webhook: {
        auth: githubSignature({ secret: webhookSecret }),
        async read(request) {
          const kind = request.headers.get("x-github-event")
          if (kind !== "issue_comment" && kind !== "pull_request_review_comment") return undefined
          const { action, repository, issue, pull_request: pull, comment } = parseComment(await jsonOrPayload(request))
          const { id, body, user } = comment
          const text = body.replaceAll(/(?<!\w)@([\w-]+)/gu, (mention, name: string) =>
            name.toLowerCase() === username.toLowerCase() ? "" : mention,
          )
          if (action !== "created" || text === body || user.type === "Bot" || body.startsWith(SIGNATURE))
            return undefined
          const isLetIn = options.allow !== undefined || INSIDERS.includes(comment.author_association)
          if (!isLetIn && !(await isCollaborator(repository.full_name, user.login))) return undefined
          const thread = issue ? issue.number : `${pull?.number}#${comment.in_reply_to_id ?? id}`
          // The number, since a login can pass to someone else.
          const fromUser = {
            address: `${repository.full_name}#${thread}`,
            user: { id: String(user.id), name: user.login },
          }
          const words = text.trim()
          return BUTTON.test(words)
            ? { ...fromUser, button: words }
            : { ...fromUser, id: String(id), text: words, files: [] }
        },
      },
      addressOf(target) {
        const { repository, issue } = parseTarget(target)
        return `${repository}#${issue}`
      },
      async post(address, { text, verbatim, buttons }, { signal }) {
        const [repository = "", number, review] = address.split("#")
        const path = review ? `pulls/${number}/comments/${review}/replies` : `issues/${number}/comments`
        // GitHub has no buttons, so each is a comment to copy.
        const choices = buttons.map(
          ({ label, value }) => `- ${label.replaceAll(/[\s`]+/gu, " ")}: \`@${username} ${value}\``,
        )
        const shown = [
          verbatim ? fenced(text) : text,
          ...(choices.length > 0 ? ["", "Reply with one of:", ...choices] : []),
        ]
        const headers = await headersFor(repository)
        const body = { body: `${SIGNATURE}\n\n${inertMarkdown(shown.join("\n"))}` }
        return postJson("GitHub", `${api}/repos/${repository}/${path}`, { body, headers, signal })
      },
      async react(address, comment) {
        const [repository = "", , review] = address.split("#")
        const url = `${api}/repos/${repository}/${review ? "pulls" : "issues"}/comments/${comment}/reactions`
        const call = { body: { content: "eyes" }, headers: await headersFor(repository) }
        const { id } = parseReaction(await callJson("GitHub", url, call))
        return async () =>
          callJson("GitHub", `${url}/${id}`, { method: "DELETE", headers: await headersFor(repository) })
      },
    },
    options,
  )
}
